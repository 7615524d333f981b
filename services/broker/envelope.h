/* A stored secret: its value sealed under a data key of its own, and that key under the master key.
 * Both are bound to the row and its organization. Nothing here yields. */
#pragma once

#include "seal.h"

#define VALUE_MAX_BYTES 8192

struct owner {
    const char *org_id, *id;
};

/* Fails with ERR_INVALID unless the value can be sent in a header. Never quotes it. */
int value_check(const void *value, size_t length, struct error *err);

/* The caller frees both results. */
void envelope_seal(const struct seal_key *master, struct owner owner, const void *value,
                   size_t length, char **ret_key, char **ret_value);
/* As unseal(). */
int envelope_open(const struct seal_key *master, struct owner owner, const char *sealed_key,
                  const char *sealed_value, struct buf *ret, struct error *err);
/* Puts the data key under another master key. The caller frees *ret. */
int envelope_move(const struct seal_key *from, const struct seal_key *to, struct owner owner,
                  const char *sealed_key, char **ret, struct error *err);
