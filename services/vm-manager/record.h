/* What vm-manager remembers of a sandbox across its own restarts: one JSON file each, with a
 * version, in SPACE_VM_STATE_DIR/sandboxes. */
#pragma once

#include "guest/versions.h"
#include "vm.h"

#define RECORDS_DIR VM_RECORDS_DIR
#define SNAPSHOT_ID_MAX_BYTES 80

struct sandbox_state {
    uint64_t generation;
    bool deleted; /* for good: no create may follow */

    /* The rest is about its VM. */
    char origin[SNAPSHOT_ID_MAX_BYTES + 1]; /* the snapshot that it was started from, if any */
    bool paused;                            /* as asked for */
    bool is_unused; /* it came from a claim, and nobody has called its agent */
    /* Each of these warnings is recorded before what makes it true. */
    bool unsettled; /* the VM may be paused, running or frozen, whatever `paused` says */
    bool unbound;   /* its network is closed, and the gateway may not know whose the slot is */
    /* Unless it is 0, the size of a drive that the VMM may still take to be empty. */
    uint32_t ungrown_mib[DRIVE_COUNT];
    /* A capture has begun and not succeeded. The working memory file may lack pages that the VMM
     * takes as saved, and the store may have sealed `unfinished_snapshot` after the VM ran on. */
    bool capture_unfinished;
    char unfinished_snapshot[SNAPSHOT_ID_MAX_BYTES + 1];
};

struct record {
    struct sandbox_state state;
    bool has_vm;           /* without one, the record only keeps stale requests out */
    struct vm_identity vm; /* with no driver yet, after parsing */
    char runtime[32];
    char failure[320];
};

/* The caller frees the result. */
char *record_format(const struct record *record);

/* Fails with ERR_UNSUPPORTED for a later release's record, and ERR_INVALID for a damaged one. */
int record_parse(const char *text, size_t length, struct record *ret, struct error *err);
