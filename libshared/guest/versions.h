/* What decides whether a release can take over another's VMs. vm-manager goes by these, and
 * `spaceport doctor --upgrade` says beforehand what it will find. */
#pragma once

#include <stdbool.h>
#include <string.h>

/* Stands for a VM's devices. Raise it with any change to those of either VMM. */
#define MACHINE_REVISION 2

/* vm-manager's records of its sandboxes, in SPACE_VM_STATE_DIR. */
#define VM_RECORD_VERSION 3
#define VM_RECORDS_DIR "sandboxes"

/* "Firecracker v1.16.1" is of the series "Firecracker v1.16". */
static inline size_t vmm_series_length(const char *version)
{
    const char *dot = strchr(version, '.');
    return dot ? (size_t)(dot + 1 - version) + strspn(dot + 1, "0123456789") : strlen(version);
}

/* A security update of a VMM that is not kept must not strand every suspended sandbox. Each VMM
 * checks the version of the state that it loads, so at worst the restore fails. */
static inline bool vmm_same_series(const char *a, const char *b)
{
    size_t length = vmm_series_length(a);
    return length == vmm_series_length(b) && memcmp(a, b, length) == 0;
}
