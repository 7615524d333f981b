/* Base snapshots: each shape is booted once, and every VM of that shape is restored from the
 * result. They are a cache in the store, named by a hash of all that they depend on, so a new
 * kernel, agent, VMM or host simply asks for another. `release` is what the shape's
 * digest stands for, or NULL for an image of the store's own. Both calls yield. */
#pragma once

#include "node.pb-c.h"
#include "vm.h"

#define BASE_PREFIX "base-"

/* Makes the shape's base snapshot unless it exists. */
int base_prepare(const struct shape *shape, const Node__Release *release, struct error *err);

/* A new VM of that shape. Makes the base snapshot first if need be. `activation` is a vm_plan's. */
int base_restore(const struct shape *shape, const Node__Release *release,
                 const Node__CreateRequest *activation, struct vm **ret, struct error *err);

void base_shutdown(void);
