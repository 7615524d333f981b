/* Snapshots of VMs: the VMM brings the VM's working files up to date, and the store reflinks and
 * seals them. Every call yields. */
#pragma once

#include "store.pb-c.h"
#include "vm.h"

#define SNAPSHOT_ID_MAX_BYTES 80

enum snapshot_flags {
    SNAPSHOT_BASE = 1 << 0,
    SNAPSHOT_FULL = 1 << 1, /* write all memory, not just what has changed */
};

/* Freezes the workload, pauses the VM and captures it. Whatever the result, the VM may be left
 * paused and frozen, until snapshot_thaw(). */
int snapshot_take(struct vm *vm, const char *snapshot_id, unsigned flags, struct error *err);
/* Harmless on a VM that is running. */
int snapshot_thaw(struct vm *vm, struct error *err);

/* A new VM from a snapshot, its workload frozen. Fails with ERR_PRECONDITION if it was taken with
 * another VMM or CPU, and ERR_INVALID if its shape differs. */
int snapshot_restore(const char *snapshot_id, const struct shape *shape, struct vm **ret,
                     struct error *err);

/* The caller owns *ret. */
int snapshot_list(Store__SnapshotList **ret, struct error *err);
int snapshot_delete(const char *snapshot_id, struct error *err);
