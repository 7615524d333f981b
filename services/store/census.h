/* The snapshots that eviction chooses from: all of the node's but base snapshots. Calls block. */
#pragma once

#include "pool.h"

#include "store.pb-c.h"

struct resident {
    Store__Snapshot *snapshot;
    bool durable; /* as far as the node knows */
    /* It is the nearest durable ancestor of a VM, or of a snapshot that is not durable. It shares
     * most of its blocks with them, and keeps their uploads small. */
    bool ancestor;
    int64_t used_unix_ms; /* at first, when it was made */
};

/* Zeroed is empty. */
struct census {
    struct resident *residents; /* at first, in the order of their ids */
    size_t count;
    uint64_t durable_bytes;
};

/* *out needs freeing even after a failure. */
int census_take(const struct pool *pool, struct census *out, struct error *err);
void census_free(struct census *census);

/* These two need the first order. */
struct resident *census_find(const struct census *census, const char *id);
int census_mark_ancestors(const struct pool *pool, struct census *census, struct error *err);

/* Puts those first that are best evicted: ancestors last, and the least recently used first. */
void census_rank(struct census *census);
