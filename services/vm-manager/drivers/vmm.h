/* The VMM table: all that differs between VMMs. Every call yields.
 *
 * A driver keeps no state. It connects to the VMM for each call, so it works as well on a VM that
 * an earlier vm-manager started. Calls on one VM must not overlap. What a VMM says is untrusted. */
#pragma once

#include "helper/protocol.h"
#include "loop/loop.h"

struct vm;

struct vmm_driver {
    enum vmm_kind kind;
    const char *runtime; /* as sandboxes report it */
    /* Part of a base snapshot's key. Rises when the virtual machine's devices or boot change.
     * Snapshots of every earlier revision can still be restored. */
    unsigned revision;
    /* The VMM opens a memory file for writing, even to map it privately. */
    bool needs_writable_mapping;
    /* A full capture takes as much disk as the guest has memory, used or not. */
    bool full_capture_writes_all;

    /* One of these follows the launch. They return when the guest is running. */
    int (*boot)(struct vm *vm, int64_t deadline, struct error *err);
    int (*restore)(struct vm *vm, int64_t deadline, struct error *err);

    int (*pause)(struct vm *vm, int64_t deadline, struct error *err);
    int (*resume)(struct vm *vm, int64_t deadline, struct error *err);

    /* Brings a paused VM's memory, state and disk files up to date. Unless it is `full`, it may
     * rely on the previous capture having succeeded. */
    int (*capture)(struct vm *vm, bool full, int64_t deadline, struct error *err);

    /* Tells a running VM that the file of an empty drive has been filled, to this size. */
    int (*grow_drive)(struct vm *vm, uint32_t drive, uint32_t size_mib, int64_t deadline,
                      struct error *err);
};

extern const struct vmm_driver firecracker_driver, qemu_driver;
