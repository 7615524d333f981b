/* What vm-manager may ask of its root helper. The helper checks every field.
 *
 * A jail is SPACE_POOL_DIR/jails/<VMM>/<VM id>. Its root/ holds hard links to the VM's files, under
 * the names below, and is all that the VMM can reach. */
#pragma once

#include "base/id.h"
#include "guest/drives.h"

#include <stdint.h>

enum vmm_kind {
    VMM_FIRECRACKER,
    VMM_QEMU,
    VMM_KIND_COUNT
};

#define VMM_NAMES             \
    {                         \
        "firecracker", "qemu" \
    }
#define JAILS_DIR "jails"

#define VM_VCPUS_MAX 32
#define VM_MEMORY_MIB_MIN 128
#define VM_MEMORY_MIB_MAX (1024 * 1024)

enum jail_file {
    JAIL_DISK,
    JAIL_MEMORY,
    JAIL_STATE,
    JAIL_FIRST_DRIVE,
    /* Those above belong to the VM; those below are shared. */
    JAIL_OWN_FILES = JAIL_FIRST_DRIVE + DRIVE_COUNT,
    JAIL_KERNEL = JAIL_OWN_FILES,
    JAIL_INITRAMFS,
    JAIL_MAPPED_MEMORY,
    JAIL_FILE_COUNT,
};

#define JAIL_FILE_NAMES                                                                    \
    {                                                                                      \
        "disk", "memory", "state", DRIVE_NAME_LIST, "kernel", "initramfs", "mapped-memory" \
    }
#define JAIL_SOCKET_NAME "vmm.sock"
/* Machines of this revision, under either VMM, are the first to have drives for volumes. */
#define REVISION_WITH_DRIVES 2
/* What a Firecracker snapshot from before it has instead. They were never used. */
#define EARLY_DRIVE_WRITABLE "volume_rw"
#define EARLY_DRIVE_READ_ONLY "volume_ro"

enum helper_request {
    /* helper_vmm -> helper_version. Fails if the VMM is missing or unfit. */
    HELPER_VMM_VERSION,
    /* helper_kept. Fails with ERR_NOT_FOUND unless that version can still be launched. */
    HELPER_FIND_KEPT_VMM,
    /* helper_files. Makes the jail. */
    HELPER_MAKE_JAIL,
    /* helper_vm -> the reading end of the VMM's output, which includes the guest's console. */
    HELPER_OPEN_CONSOLE,
    /* helper_vm -> the memory file that a VM is to be restored from, for reading. */
    HELPER_OPEN_MAPPED_MEMORY,
    /* helper_launch. Starts the VMM in a cgroup of its own, as nobody's child. */
    HELPER_LAUNCH,
    /* helper_vm -> a pidfd of the VMM, or ERR_NOT_FOUND. */
    HELPER_FIND_PROCESS,
    /* helper_vm -> a connection to the VMM's API, or ERR_UNAVAILABLE if it does not listen yet. */
    HELPER_CONNECT_VMM,
    /* helper_vm -> a new TCP socket inside the VM's slot. */
    HELPER_SLOT_SOCKET,
    /* helper_capture. See helper/dirty_pages.h. */
    HELPER_SAVE_DIRTY_PAGES,
    /* helper_vm -> helper_end. Sends SIGKILL to all in the VM's cgroup. */
    HELPER_KILL,
    /* helper_vm. Kills, then removes the cgroup and the jail. ERR_BUSY until all have ended. */
    HELPER_REMOVE,
    /* helper_lease -> helper_lease, and a request with nothing. See helper/fence.h. */
    HELPER_EXTEND_LEASE,
    HELPER_REMOVE_LEASE,
    HELPER_REQUEST_COUNT,
};

struct helper_vmm {
    uint32_t kind;
};

struct helper_version {
    char text[128];
};

struct helper_kept {
    uint32_t kind;
    struct helper_version version;
};

struct helper_vm {
    char id[UUID_SIZE];
    uint32_t kind;
    uint32_t slot;
};

struct helper_files {
    struct helper_vm vm;
    char paths[JAIL_FILE_COUNT][256]; /* in the store's directory; empty for none */
};

struct helper_launch {
    struct helper_vm vm;
    uint32_t vcpus, memory_mib;
    uint32_t restore; /* else boot */
    uint32_t has_drives;
    uint32_t tsc_khz;
    struct helper_version version; /* the current one, or one that is kept */
};

struct helper_capture {
    struct helper_vm vm;
    uint32_t full;
};

struct helper_lease {
    int64_t until_ms;
};

struct helper_end {
    uint64_t oom_kills;
};
