/* Signing X.509 certificates, with what RFC 5280 and the strictest clients ask of them. */
#pragma once

#include "base/error.h"

#include <openssl/x509.h>

#define DAY_S (24 * 60 * 60)

struct issuer {
    EVP_PKEY *key;
    X509 *certificate;
};

/* The extensions are in the syntax of x509v3_config(5), and NULL where there is none. */
struct draft {
    const X509_NAME *subject;
    EVP_PKEY *key;
    long backdate_s, life_s;
    const char *constraints, *usage, *extended_usage, *alternative_name, *name_constraints;
};

/* An issuer with no certificate yet signs its own. */
int x509_issue(const struct issuer *issuer, const struct draft *draft, X509 **ret,
               struct error *err);

X509_NAME *x509_name_new(const char *common_name);

/* "<what>: <OpenSSL's last error>". */
int x509_error(struct error *err, int code, const char *what);

/* For AUTO(). */
void x509_free(X509 **certificate);
void x509_key_free(EVP_PKEY **key);
void x509_name_free(X509_NAME **name);
