/* Whether a node can restore a snapshot's memory. Its disk can be booted anywhere. */
#pragma once

#include "drivers/vmm.h"
#include "shape.h"
#include "store.pb-c.h"

struct restorer {
    const struct vmm_driver *driver;
    const char *vmm_version, *cpu_model;
};

/* Fails with ERR_INVALID if the snapshot's shape is not `wanted`, and otherwise with
 * ERR_PRECONDITION, reason "snapshot_not_restorable", saying what it needs. Accepts a NULL info, as
 * an error. */
int restorable_check(const Store__SnapshotInfo *info, const struct shape *wanted,
                     const struct restorer *here, struct error *err);
