/* Secrets at rest, under the master key.
 *
 * A sealed value is the base64 of a version byte (1), a 12-byte nonce, the AES-256-GCM ciphertext
 * and its 16-byte tag. Its context is authenticated with it, so it opens in no other row. */
#pragma once

#include "base/buf.h"

struct master_key {
    uint8_t bytes[32];
};

/* Reads a file of 64 hex digits, after making it if it is missing. Blocks. */
int master_key_load(const char *path, struct master_key *ret, struct error *err);

/* The caller frees the result. */
char *seal(const struct master_key *key, const char *context, const void *secret, size_t length);

/* Fills an empty buffer, to be freed with secret_free(). Fails with ERR_PRECONDITION, and the
 * reason "wrong_master_key" if the value has the right form but does not open. */
int unseal(const struct master_key *key, const char *context, const char *sealed, struct buf *ret,
           struct error *err);

/* Wipes, then frees. */
void secret_free(struct buf *secret);

#define AUTO_SECRET AUTO(secret_free)
