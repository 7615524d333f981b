/* A lineage names the snapshots that some files descend from: their ids, nearest first, with a
 * space between. It only guides the search for shared data, so it may be short or out of date.
 * Calls block, and the caller frees what they return. */
#pragma once

#include "pool.h"

/* Puts an id before a lineage. Those that the node no longer has are left out, but never the
 * oldest, which is usually a base snapshot. */
char *lineage_extend(const struct pool *pool, const char *id, const char *lineage);

char *lineage_of_vm(const struct pool *pool, const char *vm_id);
/* Takes note that a snapshot with this lineage was made of the VM. */
void lineage_advance_vm(const struct pool *pool, const char *vm_id, const char *snapshot_id,
                        const char *lineage);
