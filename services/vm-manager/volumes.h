/* Volumes in a VM's drives. The store fills a drive's file with a reflink, and seals reflinks of
 * it; so a VM only ever writes to its own copy, and which copy counts is the scheduler's choice.
 * All but the first two calls yield. */
#pragma once

#include "vm.h"

/* The volumes of any request that has some. */
#define VOLUMES_OF(request) ((struct volumes){(request)->volumes, (request)->n_volumes})

int volumes_check(struct volumes volumes, struct error *err);
/* Whether the guest has yet to mount any. */
bool volumes_have_new(struct volumes volumes);
/* Notes the size of each of those, by its drive. */
void volumes_list_new(struct volumes volumes, uint32_t ret_mib[DRIVE_COUNT]);

/* Before a restore: fills the drives that its guest has mounted. */
int volumes_refill(const struct vm *vm, struct volumes volumes, struct error *err);
/* Activates the guest, and fills the drives of the rest meanwhile. It mounts them once the VMM has
 * been told their sizes, which a create does not wait for (settle.h). */
int volumes_activate(struct vm *vm, const Node__CreateRequest *request, struct error *err);
/* Tells it the sizes that are not 0, and clears each that it has told. */
int volumes_grow(struct vm *vm, uint32_t sizes_mib[DRIVE_COUNT], struct error *err);

/* Has the guest write out what it has cached for them, which leaves the VM running and its workload
 * frozen. A guest that does not is only logged: what it has synced before is still worth saving. */
int volumes_sync(struct vm *vm, struct volumes volumes, bool is_last, struct error *err);
/* Deletes the snapshots that they are to be saved as. */
int volumes_forget(struct volumes volumes, struct error *err);
/* Saves those of a VM that is paused or has ended, unless their snapshots exist. */
int volumes_seal(const struct vm *vm, struct volumes volumes, bool may_be_lost, struct error *err);
/* Fills in what each one's snapshot takes, or 0 if there is none. */
int volumes_measure(struct volumes volumes, uint64_t ret_bytes[DRIVE_COUNT], struct error *err);
