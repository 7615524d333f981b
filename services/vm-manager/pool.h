/* Warm pools: VMs that are restored and have run a command, so that a create is only a claim.
 * They are not recorded. After a restart they are swept away and made again. */
#pragma once

#include "node.pb-c.h"
#include "vm.h"

void pool_stop(void);

/* Does not yield. */
int pool_set_targets(const Node__PoolList *list, struct error *err);

/* Whether the node is to keep a pool of that shape. */
bool pool_is_wanted(const struct shape *shape);
bool pool_has_vm(const struct shape *shape);

/* A running VM that the caller then owns, or NULL if there is none of that shape. Yields. */
struct vm *pool_claim(const struct shape *shape);

struct pool_status {
    bool
        ready; /* every pool but the extra ones could serve a create at some time since the start */
    uint32_t warm_count;
    const char *problem; /* of one of those; valid until the next yield; empty if there is none */
    Node__PoolCount **counts;
    size_t count;
};

struct pool_status pool_status(void);
void pool_status_free(struct pool_status *status);
