/* Starting a VMM. Each driver has a half here, in the helper, that knows its command line. */
#pragma once

#include "base/error.h"
#include "helper/protocol.h"

struct launcher {
    /* What the VMM may use beyond the guest's memory. */
    uint64_t overhead_mib;

    int (*version)(struct helper_version *ret, struct error *err);
    /* Whether it has a copy of a version that it once reported. NULL if it keeps none. */
    bool (*keeps)(const struct helper_version *version);

    /* Becomes the VMM, and returns only on failure. It runs as root in the VM's cgroup and slot, in
     * new PID, IPC and UTS namespaces, with its output going to the jail's console. */
    int (*exec)(const struct helper_launch *launch, struct error *err);
};

extern const struct launcher firecracker_launcher, qemu_launcher;

int launch_vmm(const struct launcher *launcher, const struct helper_launch *launch,
               struct error *err);

/* For launchers. */

/* The setting if it is set, else the program on the PATH. The caller frees *ret. */
int launch_find_program(const char *setting_name, const char *setting, const char *program,
                        char **ret, struct error *err);
/* The first line that `program --version` prints. */
int launch_read_version(const char *program, struct helper_version *ret, struct error *err);
/* Runs the program with an empty environment. */
int launch_exec(const char *const *argv, struct error *err);
