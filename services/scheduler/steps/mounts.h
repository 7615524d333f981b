/* What steps do with a sandbox's volumes, which are `operation->mounts`. For a sandbox that has
 * none, these do nothing and do not yield. */
#pragma once

#include "guest/drives.h"
#include "node.pb-c.h"
#include "operation.h"

/* For a request to the node. It borrows from the operation, and points into itself. */
struct mounts {
    Node__Volume items[DRIVE_COUNT], *pointers[DRIVE_COUNT];
    size_t count;
};

#define mounts_put_in(request, mounts) \
    ((request)->volumes = (mounts)->pointers, (request)->n_volumes = (mounts)->count)

/* Fails with ERR_UNAVAILABLE while another sandbox has yet to let go of one of them. */
int mounts_to_start(const struct operation *operation, struct mounts *ret, struct error *err);
/* Has the store fetch those that it lacks. */
int mounts_fetch(const struct operation *operation, struct error *err);

void mounts_to_save(const struct operation *operation, struct mounts *ret);
/* Keeps what the node has saved of them, for mounts_record(). */
void mounts_note_saved(struct operation *operation, const struct mounts *mounts,
                       const Node__Captured *captured);
/* Saves the writable ones alone, and with `ends` has the VM ended. */
int mounts_save_writable(struct operation *operation, bool ends, struct error *err);

/* Makes what was saved the volumes' current state, and part of the operation's capture if it has
 * taken one. */
int mounts_record(struct db *transaction, const struct operation *operation, struct error *err);
/* For an operation whose capture is a copy of the one that the sandbox rests in. */
int mounts_copy_parts(struct db *transaction, const struct operation *operation, struct error *err);
/* Gives the clones of a fork's children their contents. */
int mounts_finish_clones(struct db *transaction, const struct operation *operation,
                         struct error *err);
/* As saved_abandon(). */
int mounts_abandon(struct db *transaction, const struct operation *operation, int64_t delay_ms,
                   struct error *err);
