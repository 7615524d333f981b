/* The interception CA's certificates. Results are appended to *out in DER. */
#pragma once

#include "base/buf.h"
#include "crypto/x509.h"

/* Makes a key and a self-signed CA certificate whose name ends with `id`. */
int issuer_generate(const char *id, struct issuer *ret, struct error *err);
/* From DER. Fails unless the key is the certificate's. */
int issuer_import(const struct buf *certificate, const struct buf *key, struct issuer *ret,
                  struct error *err);
/* `key` is a secret. */
void issuer_export(const struct issuer *issuer, struct buf *certificate, struct buf *key);
void issuer_free(struct issuer *issuer);

#define AUTO_ISSUER AUTO(issuer_free)

/* Vouches for another CA's name and key. */
int issuer_cross_sign(const struct issuer *issuer, const struct issuer *successor, struct buf *out,
                      struct error *err);

/* A server's certificate. Fails with ERR_INVALID unless `name` is a canonical name or an address,
 * and `public_key` a SubjectPublicKeyInfo that is strong enough. */
int issuer_sign_leaf(const struct issuer *issuer, const char *name, const uint8_t *public_key,
                     size_t length, struct buf *out, struct error *err);
