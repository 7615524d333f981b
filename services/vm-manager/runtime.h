/* Which VMM this node starts VMs with.
 *
 * /dev/kvm can open, and even make VMs, on a host where no guest ever reaches user space. So
 * Firecracker is chosen only once a guest has booted under it. The answer is remembered in
 * SPACE_VM_STATE_DIR/runtime-probe.json, until Firecracker, the host's kernel or its CPU changes; a
 * failure also until the host reboots or the deadline changes. */
#pragma once

#include "drivers/vmm.h"

/* Sets node.driver, or fails saying why no VMM can be used. Waits for the store and the gateway if
 * it has to boot a guest. */
int runtime_choose(struct error *err);

/* The driver of that runtime, or NULL. */
const struct vmm_driver *runtime_find(const char *runtime);
