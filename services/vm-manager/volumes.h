/* Volumes in a VM's drives. The store fills a drive's file with a reflink, and seals reflinks of
 * it; so a VM only ever writes to its own copy, and which copy counts is the scheduler's choice.
 * All but the first two calls yield. */
#pragma once

#include "vm.h"

/* The volumes of any request that has some. */
#define VOLUMES_OF(request) ((struct volumes){(request)->volumes, (request)->n_volumes})

int volumes_check(struct volumes volumes, struct error *err);
/* Whether another VM would fail in the same way. */
bool volumes_are_to_blame(const struct error *err);

/* Before a restore: fills the drives that its guest has mounted. */
int volumes_refill(const struct vm *vm, struct volumes volumes, struct error *err);
/* The rest join a VM that runs, in two steps. Only the second needs its agent. */
int volumes_insert(struct vm *vm, struct volumes volumes, struct error *err);
int volumes_mount(struct vm *vm, struct volumes volumes, bool confines_files, struct error *err);

/* Has the guest write out what it has cached for them, which leaves the VM running and its workload
 * frozen. A guest that does not is only logged: what it has synced before is still worth saving. */
int volumes_sync(struct vm *vm, struct volumes volumes, struct error *err);
/* Deletes the snapshots that they are to be saved as. */
int volumes_forget(struct volumes volumes, struct error *err);
/* Saves those of a VM that is paused or has ended, unless their snapshots exist. */
int volumes_seal(const struct vm *vm, struct volumes volumes, bool may_be_lost, struct error *err);
/* Fills in what each one's snapshot takes, or 0 if there is none. */
int volumes_measure(struct volumes volumes, uint64_t ret_bytes[DRIVE_COUNT], struct error *err);
