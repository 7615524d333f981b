/* The node's slots, and which VM holds each. */
#pragma once

#include "base/error.h"

struct slots;

/* Adopts the slots that VMs hold, and starts to destroy all others and to make spares. Borrows
 * notes_fd, the directory of notes, until slots_stop(). */
int slots_start(int notes_fd, size_t spare_count, struct slots **ret, struct error *err);
/* Destroys the slots that no VM holds, and leaves the rest. No call may be in flight. Yields. */
void slots_stop(struct slots *slots);

/* Returns the number of the VM's slot. Yields only if it has none and there is no spare. Fails
 * with ERR_CAPACITY when VMs hold every number. */
int slots_acquire(struct slots *slots, const char *vm_id, struct error *err);
/* The VM's slot, if it has one, is destroyed soon afterwards. Does not yield. */
int slots_release(struct slots *slots, const char *vm_id, struct error *err);

/* Returns the number of the VM's slot, or fails with ERR_NOT_FOUND. Does not yield. */
int slots_find(const struct slots *slots, const char *vm_id, struct error *err);

size_t slots_held_count(const struct slots *slots);
/* Calls `visit`, which must not yield, for each slot that a VM holds. */
void slots_each_held(const struct slots *slots,
                     void (*visit)(const char *vm_id, uint32_t number, void *arg), void *arg);
