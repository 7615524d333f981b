#include "rpc/keyset.h"

#include "base/fs.h"
#include "base/secret.h"
#include "base/text.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

#define FILE_MAX_BYTES MIB(1)

static int read_file(const char *dir, const char *name, struct buf *out, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/%s", dir, name);
    return fs_read(AT_FDCWD, path, FILE_MAX_BYTES, out, err);
}

int keyset_read(const char *dir, struct keyset *keyset, struct error *err)
{
    if (read_file(dir, KEYSET_CHAIN, &keyset->chain_pem, err) < 0 ||
        read_file(dir, KEYSET_KEY, &keyset->key_pem, err) < 0 ||
        read_file(dir, KEYSET_ROOTS, &keyset->roots_pem, err) < 0)
        return error_failure(err->code);
    return 0;
}

int keyset_parse(struct keyset *keyset, struct error *err)
{
    if (pem_read_certificates(buf_text(&keyset->chain_pem), &keyset->chain, err) < 0)
        return error_wrap(err, KEYSET_CHAIN);
    if (pem_read_certificates(buf_text(&keyset->roots_pem), &keyset->roots, err) < 0)
        return error_wrap(err, KEYSET_ROOTS);
    if (pem_read_key(buf_text(&keyset->key_pem), &keyset->key, err) < 0)
        return error_wrap(err, KEYSET_KEY);
    keyset->certificate = sk_X509_value(keyset->chain, 0);
    if (X509_check_private_key(keyset->certificate, keyset->key) != 1)
        return x509_error(err, ERR_INVALID, KEYSET_KEY " is not the key of " KEYSET_CHAIN);
    return 0;
}

void keyset_free(struct keyset *keyset)
{
    buf_free(&keyset->chain_pem);
    secret_free(&keyset->key_pem);
    buf_free(&keyset->roots_pem);
    pem_certificates_free(&keyset->chain);
    pem_certificates_free(&keyset->roots);
    EVP_PKEY_free(keyset->key);
    *keyset = (struct keyset){0};
}

bool keyset_equal(const struct keyset *a, const struct keyset *b)
{
    return text_equal(buf_text(&a->chain_pem), buf_text(&b->chain_pem)) &&
           text_equal(buf_text(&a->key_pem), buf_text(&b->key_pem)) &&
           text_equal(buf_text(&a->roots_pem), buf_text(&b->roots_pem));
}

static bool read_enrollment(const X509 *certificate, int64_t *ret)
{
    char text[48] = "";
    X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), NID_serialNumber, text,
                              sizeof(text));
    const char *digits = text_after(text, KEYSET_ENROLLED);
    uint64_t unix_ms;
    if (!digits || !text_to_u64(digits, INT64_MAX, &unix_ms))
        return false;
    *ret = (int64_t)unix_ms;
    return true;
}

bool keyset_is_ours(const X509 *certificate)
{
    int64_t unused;
    return read_enrollment(certificate, &unused);
}

int64_t keyset_enrolled_unix_ms(const X509 *certificate)
{
    int64_t unix_ms;
    return read_enrollment(certificate, &unix_ms)
               ? unix_ms
               : pem_time_unix_ms(X509_get0_notBefore(certificate));
}

/* Names of other kinds may stand beside the one identity. */
static int read_identity(const X509 *certificate, struct peer *ret, struct error *err)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    int count = 0;
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, i);
        if (name->type != GEN_DNS)
            continue;
        size_t length = ASN1_STRING_length(name->d.dNSName);
        AUTO_FREE char *text =
            xstrndup((const char *)ASN1_STRING_get0_data(name->d.dNSName) ?: "", length);
        count += strlen(text) == length && peer_parse(text, ret);
    }
    GENERAL_NAMES_free(names);
    ERR_clear_error();
    if (count != 1)
        return error_reason(err, ERR_UNAUTHORIZED, "bad_certificate",
                            "the certificate must have one DNS name such as api.spaceport.internal "
                            "or store.NODE.node.spaceport.internal, and has %d",
                            count);
    return 0;
}

/* Sets *expires_unix_ms to when the first of the certificates on the way to the root does. */
static int verify(STACK_OF(X509) * chain, STACK_OF(X509) * roots, int64_t *expires_unix_ms,
                  struct error *err)
{
    X509_STORE_CTX *context = X509_STORE_CTX_new();
    if (!context || !X509_STORE_CTX_init(context, NULL, sk_X509_value(chain, 0), chain))
        abort();
    X509_STORE_CTX_set0_trusted_stack(context, roots);
    X509_STORE_CTX_set_purpose(context, X509_PURPOSE_SSL_CLIENT);
    int result = 0;
    if (X509_verify_cert(context) == 1)
        *expires_unix_ms = pem_first_expiry_unix_ms(X509_STORE_CTX_get0_chain(context));
    else
        result = error_reason(err, ERR_UNAUTHORIZED, "bad_certificate",
                              "the certificate is not trusted: %s",
                              X509_verify_cert_error_string(X509_STORE_CTX_get_error(context)));
    X509_STORE_CTX_free(context);
    ERR_clear_error();
    return result;
}

int keyset_identify(STACK_OF(X509) * chain, STACK_OF(X509) * roots, struct peer *ret,
                    struct error *err)
{
    const X509 *certificate = sk_X509_value(chain, 0);
    struct peer peer = {0};
    if (read_identity(certificate, &peer, err) < 0 ||
        verify(chain, roots, &peer.expires_unix_ms, err) < 0)
        return error_failure(err->code);
    peer.enrolled_unix_ms = keyset_enrolled_unix_ms(certificate);
    *ret = peer;
    return 0;
}
