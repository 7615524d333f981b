/* Secrets at rest, under a master key or a data key.
 *
 * A sealed value is the base64 of a version byte (1), a 12-byte nonce, the AES-256-GCM ciphertext
 * and its 16-byte tag. Its context is authenticated with it, so it opens in no other row. */
#pragma once

#include "base/secret.h"

struct seal_key {
    uint8_t bytes[32];
};

/* The caller frees the result. */
char *seal(const struct seal_key *key, const char *context, const void *secret, size_t length);

/* Fills an empty buffer, to be freed with secret_free(). Fails with ERR_PRECONDITION, and the
 * reason "wrong_master_key" if the value has the right form but does not open. */
int unseal(const struct seal_key *key, const char *context, const char *sealed, struct buf *ret,
           struct error *err);
