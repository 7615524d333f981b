/* Snapshots of VMs: the VMM writes the VM's files, and the store reflinks and seals them. Every
 * call yields. */
#pragma once

#include "store.pb-c.h"
#include "vm.h"

/* The VM must be paused, with its workload frozen. */
int snapshot_take_base(struct vm *vm, const char *snapshot_id, const char *boot_digest,
                       struct error *err);

int snapshot_delete(const char *snapshot_id, struct error *err);
