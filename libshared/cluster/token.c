#include "cluster/token.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "crypto/base64.h"

#include <openssl/err.h>
#include <string.h>

#define PREFIX "spj1."

/* With its NUL. No certificate begins so, and so no token's signature is also a certificate's. */
static const char purpose[] = "spaceport join token 1";

static void context_free(EVP_MD_CTX **context)
{
    EVP_MD_CTX_free(*context);
}

static void pack(const void *message, struct buf *out)
{
    char *room = buf_reserve(out, protobuf_c_message_get_packed_size(message));
    buf_commit(out, protobuf_c_message_pack(message, (uint8_t *)room));
}

static void pack_claims(const struct keyset *ca, Certificates__Claims claims, struct buf *out)
{
    AUTO_FREE ProtobufCBinaryData *roots = xcalloc(sk_X509_num(ca->roots), sizeof(*roots));
    for (int i = 0; i < sk_X509_num(ca->roots); i++) {
        int length = i2d_X509(sk_X509_value(ca->roots, i), &roots[i].data);
        if (length <= 0)
            abort();
        roots[i].len = length;
    }
    claims.roots = roots;
    claims.n_roots = sk_X509_num(ca->roots);
    pack(&claims, out);
    for (size_t i = 0; i < claims.n_roots; i++)
        OPENSSL_free(roots[i].data);
}

int join_token_make(const struct keyset *ca, int64_t life_ms, bool reusable, const char *node,
                    struct buf *out, struct error *err)
{
    char id[UUID_SIZE];
    uuid_generate(id);
    Certificates__Claims claims = CERTIFICATES__CLAIMS__INIT;
    claims.id = id;
    claims.expires_unix_ms = clock_unix_ms() + life_ms;
    claims.reusable = reusable;
    claims.node = (char *)node;
    AUTO_BUF struct buf packed = {0};
    pack_claims(ca, claims, &packed);
    if (packed.length > JOIN_TOKEN_MAX_BYTES / 2)
        return error_set(err, ERR_TOO_LARGE, KEYSET_ROOTS " has too many roots for a token");

    size_t length = EVP_PKEY_get_size(ca->key);
    AUTO_FREE uint8_t *signature = xmalloc(length);
    AUTO(context_free) EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (!context || EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, ca->key) != 1 ||
        EVP_DigestSignUpdate(context, purpose, sizeof(purpose)) != 1 ||
        EVP_DigestSignUpdate(context, packed.data, packed.length) != 1 ||
        EVP_DigestSignFinal(context, signature, &length) != 1)
        return x509_error(err, ERR_INTERNAL, "sign a token");

    Certificates__Token token = CERTIFICATES__TOKEN__INIT;
    token.claims = (ProtobufCBinaryData){packed.length, (uint8_t *)packed.data};
    token.signature = (ProtobufCBinaryData){length, signature};
    AUTO_BUF struct buf whole = {0};
    pack(&token, &whole);
    buf_puts(out, PREFIX);
    base64url_encode(out, whole.data, whole.length);
    return 0;
}

static bool is_signed_by(const Certificates__Token *token, const X509 *certificate)
{
    AUTO(context_free) EVP_MD_CTX *context = EVP_MD_CTX_new();
    EVP_PKEY *key = X509_get0_pubkey(certificate);
    bool good = context && key &&
                EVP_DigestVerifyInit(context, NULL, EVP_sha256(), NULL, key) == 1 &&
                EVP_DigestVerifyUpdate(context, purpose, sizeof(purpose)) == 1 &&
                EVP_DigestVerifyUpdate(context, token->claims.data, token->claims.len) == 1 &&
                EVP_DigestVerifyFinal(context, token->signature.data, token->signature.len) == 1;
    ERR_clear_error();
    return good;
}

static bool is_signed(const Certificates__Token *token, const struct keyset *ca)
{
    bool good = is_signed_by(token, ca->certificate);
    for (int i = 0; i < sk_X509_num(ca->roots) && !good; i++)
        good = is_signed_by(token, sk_X509_value(ca->roots, i));
    return good;
}

static int malformed(struct error *err)
{
    return error_reason(err, ERR_UNAUTHORIZED, "token_invalid",
                        "this is not a whole join token; `spaceport node token` prints one, which "
                        "begins with " PREFIX);
}

int join_token_read(const char *text, const struct keyset *ca, Certificates__Claims **ret,
                    struct error *err)
{
    const char *encoded = text_after(text, PREFIX);
    AUTO_BUF struct buf packed = {0};
    if (!encoded || strlen(text) > JOIN_TOKEN_MAX_BYTES ||
        !base64url_decode(&packed, encoded, strlen(encoded)))
        return malformed(err);
    AUTO_MESSAGE Certificates__Token *token =
        certificates__token__unpack(NULL, packed.length, (const uint8_t *)buf_text(&packed));
    if (!token || token->claims.len == 0 || token->signature.len == 0)
        return malformed(err);
    if (ca && !is_signed(token, ca))
        return error_reason(err, ERR_UNAUTHORIZED, "token_invalid",
                            "the join token is not signed by this cluster's CA");

    AUTO_MESSAGE Certificates__Claims *claims =
        certificates__claims__unpack(NULL, token->claims.len, token->claims.data);
    if (!claims || !uuid_is_valid(claims->id) || claims->n_roots == 0 ||
        (*claims->node && peer_check_node_name(claims->node, err) < 0))
        return malformed(err);
    *ret = take(&claims);
    return 0;
}

int join_token_roots(const Certificates__Claims *claims, struct buf *out, struct error *err)
{
    for (size_t i = 0; i < claims->n_roots; i++) {
        const uint8_t *der = claims->roots[i].data;
        AUTO(x509_free) X509 *root = der ? d2i_X509(NULL, &der, (long)claims->roots[i].len) : NULL;
        ERR_clear_error();
        if (!root)
            return malformed(err);
        pem_write_certificate(out, root);
    }
    return 0;
}
