/* Snapshots. Taking one is an action (core/action.h). */
#pragma once

#include "core/sandbox.h"

struct snapshot {
    const char *id, *sandbox_id, *project_id, *kind, *state, *created_at;
    const char *label, *failure, *retention_tier; /* or NULL */
    /* NULL or zero until it is ready. */
    const char *template, *template_digest;
    struct sandbox_size size;
    struct capture_info capture;
};

/* Any may be NULL. */
struct snapshot_filter {
    const char *id, *sandbox_id, *label;
    const char *kind; /* without it, and without an id, checkpoints are left out */
    const char *project_id;
    const char *viewer; /* a principal's */
};

/* Newest first. Returns the number of rows. */
int snapshot_list(const char *org_id, const struct snapshot_filter *filter, struct range range,
                  PGresult **ret, struct error *err);
struct snapshot snapshot_at(const PGresult *rows, int row);

/* Sandboxes that were made from it, or rolled back to it, are not affected. */
int snapshot_delete(const char *org_id, const char *id, struct error *err);
