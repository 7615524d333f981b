/* Certificates and keys as text. A list of certificates is never empty. */
#pragma once

#include "base/buf.h"
#include "crypto/x509.h"

/* Both fail with ERR_INVALID. The caller owns *ret. */
int pem_read_certificates(const char *text, STACK_OF(X509) * *ret, struct error *err);
int pem_read_key(const char *text, EVP_PKEY **ret, struct error *err);

/* These append. */
void pem_write_certificate(struct buf *out, const X509 *certificate);
void pem_write_key(struct buf *out, const EVP_PKEY *key);

int64_t pem_time_unix_ms(const ASN1_TIME *time);
int64_t pem_first_expiry_unix_ms(const STACK_OF(X509) * certificates);

/* For AUTO(). */
void pem_certificates_free(STACK_OF(X509) * *certificates);

#define AUTO_CERTIFICATES AUTO(pem_certificates_free)
