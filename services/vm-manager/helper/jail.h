/* Jails (helper/protocol.h). The store can write what lies in its own directory, and a VMM what
 * lies in its root/, so no name in either is trusted to be what it should. */
#pragma once

#include "base/error.h"
#include "helper/protocol.h"

#include <sys/types.h>

int jail_init(struct error *err);

/* The user and group of the VM's VMM. */
uid_t jail_uid(const struct helper_vm *vm);

int jail_make(const struct helper_files *files, struct error *err);
int jail_remove(const struct helper_vm *vm, struct error *err);

/* These return a descriptor. */

/* `path` is relative to the jail: "root", "root/state". */
int jail_open(const struct helper_vm *vm, const char *path, int flags, struct error *err);
/* The FIFO that the VMM writes its output to; non-blocking. */
int jail_open_console(const struct helper_vm *vm, int access_mode, struct error *err);
int jail_open_mapped_memory(const struct helper_vm *vm, struct error *err);
/* The VMM's API socket: the one for a VMM that wants it made, the other for vm-manager. */
int jail_listen(const struct helper_vm *vm, struct error *err);
int jail_connect(const struct helper_vm *vm, struct error *err);
