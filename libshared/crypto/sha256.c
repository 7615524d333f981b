#include "crypto/sha256.h"

#include "base/mem.h"
#include "base/text.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

struct sha256 {
    EVP_MD_CTX *context;
};

/* Hashing fails only for want of memory. */
static void must(int result)
{
    if (result != 1)
        abort();
}

void sha256_hex(const void *data, size_t length, char out[DIGEST_SIZE])
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    must(EVP_Digest(data, length, digest, NULL, EVP_sha256(), NULL));
    text_hex(out, digest, sizeof(digest));
}

struct sha256 *sha256_new(void)
{
    struct sha256 *hash = xmalloc(sizeof(*hash));
    hash->context = EVP_MD_CTX_new();
    must(hash->context && EVP_DigestInit_ex(hash->context, EVP_sha256(), NULL));
    return hash;
}

void sha256_update(struct sha256 *hash, const void *data, size_t length)
{
    must(EVP_DigestUpdate(hash->context, data, length));
}

void sha256_finish(struct sha256 *hash, char out[DIGEST_SIZE])
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    must(EVP_DigestFinal_ex(hash->context, digest, NULL));
    text_hex(out, digest, sizeof(digest));
}

void sha256_free(struct sha256 *hash)
{
    if (!hash)
        return;
    EVP_MD_CTX_free(hash->context);
    free(hash);
}
