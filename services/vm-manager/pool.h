/* Warm pools: VMs that are restored and have run a command, so that a create is only a claim.
 * They are not recorded. After a restart they are swept away and made again. */
#pragma once

#include "node.pb-c.h"
#include "vm.h"

void pool_start(void);
void pool_stop(void);

/* Does not yield. */
int pool_set_targets(const Node__PoolList *list, struct error *err);

/* A running VM that the caller then owns, or NULL if there is none of that shape. Yields. */
struct vm *pool_claim(const struct shape *shape);

struct pool_status {
    bool ready; /* every pool could serve a create at some time since the start */
    uint32_t warm_count;
    const char *problem; /* valid until the next yield; empty if there is none */
};

struct pool_status pool_status(void);
