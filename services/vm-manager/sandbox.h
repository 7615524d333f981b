/* The sandboxes on this node.
 *
 * Each change names a generation. One below the highest that the node has seen for that sandbox
 * comes from a scheduler that has lost its lease, and fails with ERR_STALE. */
#pragma once

#include "vm.h"

struct sandbox {
    char id[UUID_SIZE];
    uint64_t generation;
    struct vm *vm; /* NULL before it is created and after it is deleted */

    /* Private. */
    bool deleted, memory_committed;
    bool capture_unfinished; /* one has begun and not succeeded: the VM may be paused, and its
                                working memory file may lack pages that the VMM takes as saved */
    unsigned users;
    int64_t used_ms;
    struct lock changing;
    LIST_ENTRY(sandbox) link;
};

/* Reads the records and adopts their VMs. Yields. */
int sandboxes_load(struct error *err);
/* Frees all, and leaves the VMs running. */
void sandboxes_unload(void);

/* Visits those that have a VM. `visit` must not yield. */
void sandboxes_visit(void (*visit)(const struct sandbox *sandbox, void *arg), void *arg);

/* These yield. `snapshot_id` is empty for a new sandbox. *ret is valid until the next yield. */
int sandbox_create(const char *id, uint64_t generation, const struct shape *shape,
                   const char *snapshot_id, const char *hostname, const struct sandbox **ret,
                   struct error *err);
int sandbox_capture(const char *id, uint64_t generation, const char *snapshot_id, bool full,
                    struct error *err);
int sandbox_delete(const char *id, uint64_t generation, struct error *err);

/* The running VM, valid until the next yield. Fails with ERR_CONFLICT if there is none. */
int sandbox_find_vm(const char *id, struct vm **ret, struct error *err);
