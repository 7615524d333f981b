/* Brings a sandbox's VM to what its state asks for: paused, or running and thawed, with its slot
 * bound and its drives grown. A change that fails, or that a crash cuts short, is undone here and
 * nowhere else.
 *
 * Between changes a coroutine keeps trying. It gives way to the next change, so a guest that never
 * answers holds nothing up. */
#pragma once

#include "sandbox.h"

/* Within a change, after state.unsettled has been recorded. Freezes the workload if the guest
 * allows, and pauses the VM. Yields. */
int settle_hold_still(struct sandbox *sandbox, struct error *err);

/* Within a change: one attempt, which records its success. Yields. */
int settle_vm(struct sandbox *sandbox, struct error *err);

/* Starts the coroutine if there is anything to do. Does not yield. */
void settle_start(struct sandbox *sandbox);
/* Yields. */
void settle_stop(struct sandbox *sandbox);

/* Comes before each call to a sandbox's agent. If the sandbox is fresh from a claim, it waits until
 * the guest has its name and the time, and records that the sandbox has been used. Yields. */
int settle_for_use(const char *id, struct error *err);
