/* Evicts the node's copies of durable snapshots: while they take more than their limit, and while
 * the pool has less than twice its reserve free. A copy goes only after the object store has just
 * shown that it has all of it. */
#pragma once

#include "store.h"

struct cache *cache_start(struct store *store);
/* Yields. */
void cache_stop(struct cache *cache);

/* Counts as a use, and keeps the copy for a while. Call it before claiming the id. */
void cache_touch(struct cache *cache, const char *id);

/* Asks for a round soon. */
void cache_request(struct cache *cache);
/* Waits, for a few seconds at most, for a round that also tries to free this much. Returns whether
 * anything was evicted. */
bool cache_make_room(struct cache *cache, uint64_t size_bytes);
