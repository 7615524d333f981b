/* What the parts of the running store share. For the loop's thread, except `pool` and `objects`. */
#pragma once

#include "claims.h"
#include "objects/objects.h"
#include "pool.h"

struct store {
    const struct pool *pool;
    struct objects *objects;
    struct claims claims;
    struct upkeep *upkeep;
    struct cache *cache;
    struct collector *collector;
};

/* Runs work on a pool thread, while the claim is held. Yields. */
int store_offload(struct store *store, struct claim claim, int (*work)(void *arg), void *arg,
                  struct error *err);

/* Brings the object store's metrics up to date. */
void store_count_traffic(struct store *store);
