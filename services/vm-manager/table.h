/* What the changes in sandbox.h are built from. */
#pragma once

#include "sandbox.h"

#define AUTO_CHANGE AUTO(change_end)

struct sandbox *table_find(const char *id);

/* Waits for earlier changes, checks the generation, and leaves the caller alone with the sandbox
 * and its VM. Declare *ret AUTO_CHANGE: it may be set after a failure too. Yields. */
int change_begin(const char *id, uint64_t generation, struct sandbox **ret, struct error *err);
/* Does not yield. */
void change_end(struct sandbox **sandbox);

/* None of these yields. */

/* Fails with ERR_CONFLICT unless it has a VM that has not ended, paused or not. */
int sandbox_check_alive(const struct sandbox *sandbox, struct error *err);

/* The record is in the page cache when this returns, which is enough for any crash that the VM
 * itself survives. It reaches the disk just afterwards. */
int sandbox_record(struct sandbox *sandbox, struct error *err);
/* For when the previous record is safe to act on after a crash. Logs a failure. */
void sandbox_try_record(struct sandbox *sandbox);

/* Follows the sandbox's VM from now on, in place of `replaced` unless that is NULL. Its memory must
 * have been committed. */
void sandbox_own_vm(struct sandbox *sandbox, struct vm *replaced);
/* Records that the sandbox has no VM, so that after a crash the VM is garbage and is swept. Returns
 * the VM, or NULL, for the caller to end. */
struct vm *sandbox_disown_vm(struct sandbox *sandbox);
