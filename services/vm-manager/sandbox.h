/* The sandboxes on this node. protos/node.proto says what each change does.
 *
 * Each change names a generation. One below the highest that the node has seen for that sandbox
 * comes from a scheduler that has lost its lease, and fails with ERR_STALE.
 *
 *     table.c    the sandboxes and their records; one change at a time
 *     sandbox.c  changes that start, pause and end a VM
 *     saving.c   changes that make a snapshot
 *     settle.c   finishes what a change, or a crash, has left undone */
#pragma once

#include "node.pb-c.h"
#include "record.h"

struct sandbox {
    char id[UUID_SIZE];
    struct sandbox_state state;
    struct vm *vm; /* NULL while it has none here */

    /* Private. */
    uint64_t recorded_generation;
    bool memory_committed;
    unsigned users;
    int64_t used_ms;
    struct lock changing;
    struct coro *settler;
    struct waitq settled;
    LIST_ENTRY(sandbox) link;
};

/* Reads the records and adopts their VMs. Yields. */
int sandboxes_load(struct error *err);
/* Frees all, and leaves the VMs running. */
void sandboxes_unload(void);

/* Visits those that have a VM. `visit` must not yield. */
void sandboxes_visit(void (*visit)(const struct sandbox *sandbox, void *arg), void *arg);

/* The running VM, valid until the next yield. Fails with ERR_CONFLICT if there is none, or if it
 * has been paused. */
int sandbox_find_vm(const char *id, struct vm **ret, struct error *err);

/* The changes, which all yield. A sandbox in *ret is valid until the next yield. */

int sandbox_create(const Node__CreateRequest *request, const struct sandbox **ret,
                   struct error *err);
int sandbox_claim(const Node__ClaimRequest *request, const struct sandbox **ret, struct error *err);
int sandbox_inspect(const Node__ChangeRequest *request, const struct sandbox **ret,
                    struct error *err);
int sandbox_pause(const Node__ChangeRequest *request, struct error *err);
int sandbox_resume(const Node__ChangeRequest *request, struct error *err);
int sandbox_set_network(const Node__SetNetworkRequest *request, struct error *err);
int sandbox_discard(const Node__ChangeRequest *request, struct error *err);
int sandbox_delete(const Node__DeleteRequest *request, struct error *err);

int sandbox_capture(const Node__CaptureRequest *request, uint64_t *ret_size_bytes,
                    struct error *err);
int sandbox_suspend(const Node__CaptureRequest *request, uint64_t *ret_size_bytes,
                    struct error *err);
int sandbox_save_volumes(const Node__SaveVolumesRequest *request, struct error *err);
int sandbox_stop(const Node__StopRequest *request, uint64_t *ret_size_bytes, struct error *err);
