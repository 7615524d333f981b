/* The files of VMs. Nothing here syncs or commits: it is on the path of a create. */
#pragma once

#include "pool.h"

#include "store.pb-c.h"

enum {
    VM_DISK,
    VM_MEMORY,
    VM_STATE,
    VM_FILE_COUNT
};

/* Their names, in a VM's directory and in a snapshot's. */
extern const char *const vm_files[VM_FILE_COUNT];
/* The names of its drives (drives.h). */
extern const char *const vm_drives[];

/* The caller owns *ret. A VM that exists is left as it is, but fails with ERR_CONFLICT if it was
 * made from something else. */
int vms_create(const struct pool *pool, const Store__CreateVmRequest *request, Store__VmFiles **ret,
               struct error *err);
int vms_delete(const struct pool *pool, const char *id, struct error *err);
/* The caller owns *ret. It includes VMs that are half deleted, so that they are deleted again. */
int vms_list(const struct pool *pool, Store__VmList **ret, struct error *err);

/* Returns the directory of a whole VM. */
int vms_open(const struct pool *pool, const char *id, struct error *err);
/* The id of the snapshot that it was made from, or NULL. The caller frees it. */
char *vms_source_snapshot(const struct pool *pool, const char *id);
/* Returns 1 if some VM was made to boot that set, or else 0. */
int vms_use_boot_set(const struct pool *pool, const char *digest, struct error *err);

/* Removes half-made VMs. */
int vms_sweep(const struct pool *pool, struct error *err);
