/* What vm-manager remembers of a sandbox across its own restarts: one JSON file each, with a
 * version, in SPACE_VM_STATE_DIR/sandboxes. */
#pragma once

#include "vm.h"

#define RECORDS_DIR "sandboxes"

struct record {
    uint64_t generation;
    bool deleted;          /* a tombstone, which keeps stale requests out; it has no VM */
    struct vm_identity vm; /* with no driver yet, after parsing */
    bool capture_unfinished;
    char runtime[32];
    char failure[320];
};

/* The caller frees the result. */
char *record_format(const struct record *record);

/* Fails with ERR_UNSUPPORTED for a later release's record, and ERR_INVALID for a damaged one. */
int record_parse(const char *text, size_t length, struct record *ret, struct error *err);
