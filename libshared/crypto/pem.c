#include "crypto/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <time.h>

static void bio_free(BIO **bio)
{
    BIO_free(*bio);
}

static BIO *made(BIO *bio)
{
    if (!bio)
        abort();
    return bio;
}

int pem_read_certificates(const char *text, STACK_OF(X509) * *ret, struct error *err)
{
    AUTO(bio_free) BIO *bio = made(BIO_new_mem_buf(text, -1));
    AUTO_CERTIFICATES STACK_OF(X509) *certificates = sk_X509_new_null();
    ERR_clear_error();
    /* With no passphrase given, OpenSSL would ask the terminal for one. */
    for (X509 *next; (next = PEM_read_bio_X509(bio, NULL, NULL, ""));)
        if (!sk_X509_push(certificates, next))
            abort();
    if (sk_X509_num(certificates) <= 0 ||
        ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return x509_error(err, ERR_INVALID, "expected certificates in PEM");
    ERR_clear_error();
    *ret = take(&certificates);
    return 0;
}

int pem_read_key(const char *text, EVP_PKEY **ret, struct error *err)
{
    AUTO(bio_free) BIO *bio = made(BIO_new_mem_buf(text, -1));
    EVP_PKEY *key = PEM_read_bio_PrivateKey(bio, NULL, NULL, "");
    ERR_clear_error();
    if (!key)
        return error_set(err, ERR_INVALID, "expected a private key in PEM, with no passphrase");
    *ret = key;
    return 0;
}

static void append(struct buf *out, BIO *bio, int written)
{
    if (written != 1)
        abort();
    char *data;
    long length = BIO_get_mem_data(bio, &data);
    buf_append(out, data, length);
}

void pem_write_certificate(struct buf *out, const X509 *certificate)
{
    AUTO(bio_free) BIO *bio = made(BIO_new(BIO_s_mem()));
    append(out, bio, PEM_write_bio_X509(bio, certificate));
}

void pem_write_key(struct buf *out, const EVP_PKEY *key)
{
    AUTO(bio_free) BIO *bio = made(BIO_new(BIO_s_secmem()));
    append(out, bio, PEM_write_bio_PrivateKey(bio, key, NULL, NULL, 0, NULL, NULL));
}

int64_t pem_time_unix_ms(const ASN1_TIME *time)
{
    struct tm parts;
    return ASN1_TIME_to_tm(time, &parts) ? (int64_t)timegm(&parts) * 1000 : 0;
}

int64_t pem_first_expiry_unix_ms(const STACK_OF(X509) * certificates)
{
    int64_t first = INT64_MAX;
    for (int i = 0; i < sk_X509_num(certificates); i++) {
        int64_t expiry = pem_time_unix_ms(X509_get0_notAfter(sk_X509_value(certificates, i)));
        first = MIN(first, expiry);
    }
    return first;
}

void pem_certificates_free(STACK_OF(X509) * *certificates)
{
    sk_X509_pop_free(take(certificates), X509_free);
}
