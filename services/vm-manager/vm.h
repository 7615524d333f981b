/* A virtual machine: its files in the store, its slot, its jail and its VMM.
 *
 * None of those belong to this process, so they outlive it. A VM's id is in the table here before
 * any of them is made; whatever has an id that is not in the table is garbage (sweep.h). */
#pragma once

#include "console.h"
#include "drivers/vmm.h"
#include "network.h"
#include "node.pb-c.h"
#include "shape.h"

/* What it takes to find a VM again after a restart. */
struct vm_identity {
    char id[UUID_SIZE];
    const struct vmm_driver *driver;
    struct shape shape;
    uint32_t slot;
    uint64_t epoch; /* of its agent */
    char boot_digest[DIGEST_SIZE];
    struct helper_version vmm_version;
    uint32_t machine_revision; /* the driver's, or that of the snapshot which it came from */
    bool tracks_dirty_pages;
};

/* The most connections to an agent that are opened ahead of their calls. */
#define VM_SPARES_MAX 2

/* A socket to the VM, which is shut down when the VM ends: a dead guest sends no reset. */
struct vm_link {
    int fd;
    struct vm *vm;
    /* Set by the owner, before it is opened. */
    bool is_channel;
    bool is_bulk;        /* its receive buffer may grow; cleared if the VM has too many such */
    size_t spares_after; /* how many spares the VM is to have once this is closed */
    bool cut;            /* shut down from here, so its end is not the agent's */
    LIST_ENTRY(vm_link) link;
};

struct vm {
    struct vm_identity identity;
    bool paused;             /* as far as is known */
    bool agent_keeps_spares; /* it has said so, since this vm-manager started */

    /* The VMM has ended, or is being ended. Its slot may be another VM's at any moment. */
    bool ended;
    /* Why it ended, if it did so unasked. */
    char failure[320];
    /* Set by the owner. Called when the VMM has ended unasked; must not yield. */
    void (*on_failure)(void *owner);
    void *owner;

    /* Private. */
    bool pause_unknown; /* `paused` may be wrong */
    unsigned references;
    int pid_fd, console_fd;
    struct console console;
    struct coro *watcher, *console_reader;
    LIST_HEAD(, vm_link) links;
    struct {
        int fds[VM_SPARES_MAX];
        size_t count;
        struct group makers;
    } spares;
    LIST_ENTRY(vm) table_link;
};

/* Borrowed from a request. */
struct volumes {
    Node__Volume *const *items;
    size_t count;
};

struct vm_plan {
    const char *snapshot_id; /* NULL boots the template */
    bool boot_disk;          /* boots the snapshot's disk, instead of restoring it */
    bool prefetch;           /* the snapshot's memory may not be in the page cache */
    /* Put in force before the guest runs. NULL leaves the slot closed. */
    const struct binding *binding;
    struct volumes volumes; /* those that the guest has mounted are put in its drives */
    /* If set, the call that waits for the agent also activates the guest for this create. A guest
     * that has just been restored would be slow to get to a second one. */
    const Node__CreateRequest *activation;
    int64_t timeout_ms;
};

static inline bool vm_plan_restores(const struct vm_plan *plan)
{
    return plan->snapshot_id && !plan->boot_disk;
}

/* Boots or restores a VM, and returns when its agent answers. `wanted` gives the driver, shape and
 * boot digest, the snapshot's epoch, and the VMM's version and the machine's revision unless they
 * are the node's. A restored guest's workload is frozen until it is activated. End the VM with
 * vm_destroy(), vm_release() or vm_abandon(). Yields. */
int vm_start(const struct vm_identity *wanted, const struct vm_plan *plan, struct vm **ret,
             struct error *err);
/* Whether vm_start() failed in the VMM or the guest, rather than in getting what they need. */
bool vm_failed_to_start(const struct error *err);

/* Takes over a VM that an earlier vm-manager started. If it is no longer running, it has ended
 * with a failure. Yields. */
int vm_adopt(const struct vm_identity *identity, struct vm **ret, struct error *err);

/* Both do nothing if the VM is known to be in that state. They yield, and cannot be canceled: a
 * request that was given up might take effect after the next. */
int vm_pause(struct vm *vm, struct error *err);
int vm_resume(struct vm *vm, struct error *err);

/* Ends the VMM, so that calls to it fail. vm_destroy() must still follow. Yields. */
void vm_kill(struct vm *vm);
/* Kills a VMM that does not answer, and waits until the VM has failed as if unasked. Yields. */
int vm_fail(struct vm *vm, struct error *err);
/* Has every VM fail as if unasked, and kills its VMM. Yields. */
void vm_fail_all(const char *why);
/* Ends the VMM and waits for that. All the rest, disk included, is released in the background.
 * Accepts NULL. */
void vm_destroy(struct vm *vm);
/* The same without the wait, which grows with the memory that the guest has used. */
void vm_release(struct vm *vm);
/* Leaves the VM running, for the next vm-manager to adopt. Accepts NULL. */
void vm_abandon(struct vm *vm);

/* Whether it has ended, or its VMM has been killed and is still exiting. */
bool vm_is_ending(const struct vm *vm);

/* The memory that the VMM shares with no file, which includes all that a capture of changed pages
 * can have to write. All of the guest's if that cannot be told. */
uint64_t vm_private_mib(const struct vm *vm);

static inline bool vm_has_drives(const struct vm *vm)
{
    return vm->identity.machine_revision >= REVISION_WITH_DRIVES;
}

/* The VM of that id in the table, or NULL. */
const struct vm *vm_find(const char *id);

/* Connects a new link to the agent. It keeps the struct vm valid until vm_link_close(), which is
 * needed after a failure too. Yields. */
int vm_link_open(struct vm *vm, struct vm_link *link, int64_t deadline, struct error *err);
void vm_link_close(struct vm_link *link);
size_t vm_count_channels(const struct vm *vm);
/* Shuts down the links that are channels. */
void vm_cut_channels(struct vm *vm);

/* Between vm.c and vm_link.c. */

/* The struct stays valid from the first of these to the second, whatever becomes of the VM. */
struct vm *vm_hold(struct vm *vm);
void vm_let_go(struct vm *vm);
/* Returns a new TCP socket in the VM's slot. Yields. */
int vm_slot_socket(struct vm *vm, struct error *err);
/* Shuts down all its links, and closes its spares. */
void vm_cut_links(struct vm *vm);

/* For drivers. Both yield. */

/* Returns a connection to the VMM's API. */
int vm_connect_vmm(struct vm *vm, struct error *err);
/* See helper/dirty_pages.h. */
int vm_save_dirty_pages(struct vm *vm, bool full, struct error *err);
