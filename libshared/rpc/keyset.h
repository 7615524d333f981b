/* A certificate with its key and the roots that its holder trusts, as a directory has them:
 * tls.crt, tls.key and ca.crt. Nothing here yields. */
#pragma once

#include "crypto/pem.h"
#include "rpc/peer.h"

#define KEYSET_CHAIN "tls.crt"
#define KEYSET_KEY "tls.key"
#define KEYSET_ROOTS "ca.crt"

/* Zeroed is empty. */
struct keyset {
    struct buf chain_pem, key_pem, roots_pem;
    /* From keyset_parse(). */
    STACK_OF(X509) * chain, *roots;
    X509 *certificate; /* the first of the chain */
    EVP_PKEY *key;
};

#define AUTO_KEYSET AUTO(keyset_free)

/* Both fill *keyset as far as they get; free it even after a failure. */
int keyset_read(const char *dir, struct keyset *keyset, struct error *err);
/* Also checks that the key is the certificate's. */
int keyset_parse(struct keyset *keyset, struct error *err);
void keyset_free(struct keyset *keyset);
bool keyset_equal(const struct keyset *a, const struct keyset *b);

/* Checks that the chain leads to one of the roots now, and reads whom it names. Fails with
 * ERR_UNAUTHORIZED. */
int keyset_identify(STACK_OF(X509) * chain, STACK_OF(X509) * roots, struct peer *ret,
                    struct error *err);

/* The cluster's own CA puts this and peer.enrolled_unix_ms in the subject's serialNumber. Others'
 * certificates count as enrolled when they became valid. */
#define KEYSET_ENROLLED "enrolled-"
bool keyset_is_ours(const X509 *certificate);
int64_t keyset_enrolled_unix_ms(const X509 *certificate);
