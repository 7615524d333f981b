#include "seal.h"

#include "base/id.h"
#include "crypto/base64.h"

#include <assert.h>
#include <openssl/evp.h>
#include <string.h>

#define VERSION 1
#define NONCE_BYTES 12
#define TAG_BYTES 16
#define HEAD_BYTES (1 + NONCE_BYTES)

/* Encrypts and writes the tag, or decrypts and checks it. */
static bool run_cipher(const struct seal_key *key, bool encrypt, const uint8_t head[HEAD_BYTES],
                       const char *context, const uint8_t *in, size_t length, uint8_t *out,
                       uint8_t tag[TAG_BYTES])
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int written;
    bool done =
        cipher &&
        EVP_CipherInit_ex2(cipher, EVP_aes_256_gcm(), key->bytes, head + 1, encrypt, NULL) &&
        EVP_CipherUpdate(cipher, NULL, &written, head, 1) &&
        EVP_CipherUpdate(cipher, NULL, &written, (const uint8_t *)context, (int)strlen(context)) &&
        EVP_CipherUpdate(cipher, out, &written, in, (int)length) &&
        (encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, tag)) &&
        EVP_CipherFinal_ex(cipher, out + length, &written) &&
        (!encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag));
    EVP_CIPHER_CTX_free(cipher);
    return done;
}

char *seal(const struct seal_key *key, const char *context, const void *secret, size_t length)
{
    AUTO_FREE uint8_t *bytes = xmalloc(HEAD_BYTES + length + TAG_BYTES);
    bytes[0] = VERSION;
    random_bytes(bytes + 1, NONCE_BYTES);
    bool done = run_cipher(key, true, bytes, context, secret, length, bytes + HEAD_BYTES,
                           bytes + HEAD_BYTES + length);
    assert(done);

    struct buf text = {0};
    base64_encode(&text, bytes, HEAD_BYTES + length + TAG_BYTES);
    return buf_take(&text);
}

int unseal(const struct seal_key *key, const char *context, const char *sealed, struct buf *ret,
           struct error *err)
{
    AUTO_BUF struct buf decoded = {0};
    if (!base64_decode(&decoded, sealed, strlen(sealed)) || decoded.length < HEAD_BYTES + TAG_BYTES)
        return error_set(err, ERR_PRECONDITION, "the sealed value is damaged");
    uint8_t *bytes = (uint8_t *)decoded.data;
    if (bytes[0] != VERSION)
        return error_set(err, ERR_PRECONDITION,
                         "the sealed value has version %u, and this release knows only %d",
                         bytes[0], VERSION);

    size_t length = decoded.length - HEAD_BYTES - TAG_BYTES;
    if (!run_cipher(key, false, bytes, context, bytes + HEAD_BYTES, length,
                    (uint8_t *)buf_reserve(ret, length), bytes + HEAD_BYTES + length)) {
        secret_free(ret);
        return error_reason(err, ERR_PRECONDITION, "wrong_master_key",
                            "SPACE_BROKER_KEY_FILE is not the key that it was stored under");
    }
    buf_commit(ret, length);
    return 0;
}
