/* Snapshots of VMs: the VMM brings the VM's working files up to date, and the store reflinks and
 * seals them. */
#pragma once

#include "store.pb-c.h"
#include "vm.h"

enum snapshot_flags {
    SNAPSHOT_BASE = 1 << 0,
    SNAPSHOT_FULL = 1 << 1, /* rely on no earlier capture */
};

/* Sets aside the disk that such a capture may take, or fails with ERR_CAPACITY. Yields. */
int snapshot_reserve(const struct vm *vm, unsigned flags, uint64_t *ret_mib, struct error *err);
void snapshot_unreserve(uint64_t size_mib);

/* The rest yield. `ret_size_bytes` may be NULL. */

/* Of a VM that is paused. */
int snapshot_take(struct vm *vm, const char *snapshot_id, unsigned flags, uint64_t *ret_size_bytes,
                  struct error *err);
/* Of a VM that is paused or has ended. */
int snapshot_take_disk(const struct vm *vm, const char *snapshot_id, uint64_t *ret_size_bytes,
                       struct error *err);

/* A new VM from the plan's snapshot, whose names are added to its binding. The plan needs no
 * `prefetch` or timeout. A restore fails with ERR_PRECONDITION if the snapshot needs another VMM or
 * CPU, and with ERR_INVALID if its shape differs. */
int snapshot_start(struct vm_plan plan, const struct shape *shape, struct vm **ret,
                   struct error *err);

/* The caller owns *ret. */
int snapshot_get(const char *snapshot_id, Store__Snapshot **ret, struct error *err);
int snapshot_list(Store__SnapshotList **ret, struct error *err);
int snapshot_delete(const char *snapshot_id, struct error *err);
