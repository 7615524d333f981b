/* Snapshots. Taking one is an action (core/action.h). */
#pragma once

#include "core/sandbox.h"

struct snapshot {
    const char *id, *sandbox_id, *project_id, *kind, *state, *created_at;
    const char *label, *failure, *retention_tier; /* or NULL */
    const char *alias; /* name:tag, unless it has none or a later snapshot has taken it */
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
    const char *alias;  /* name, or name:tag */
    bool only_ready;
};

/* Newest first. Returns the number of rows. */
int snapshot_list(const char *org_id, const struct snapshot_filter *filter, struct range range,
                  PGresult **ret, struct error *err);
struct snapshot snapshot_at(const PGresult *rows, int row);

/* Sandboxes that were made from it, or rolled back to it, are not affected. */
int snapshot_delete(const char *org_id, const char *id, struct error *err);

/* Whether it will do as a label: a rollback must be able to tell that from an id. Does not yield.
 */
bool snapshot_label_is_valid(const char *label);

/* Fails with ERR_CONFLICT if a template has the name, since that would hide the snapshot. */
int snapshot_check_name(const char *org_id, const char *name, struct error *err);
/* The snapshot that name:tag stands for, as find_snapshot() in SQL has it. */
int snapshot_find(const struct principal *who, const char *alias, char ret_id[UUID_SIZE],
                  struct error *err);
/* Deletes it, and the earlier ones of its project that had its alias. */
int snapshot_delete_with_earlier(const char *org_id, const char *id, struct error *err);
