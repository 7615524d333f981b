/* Sandboxes. A change is accepted as an operation, which the scheduler runs. */
#pragma once

#include "core/core.h"

struct sandbox_size {
    int64_t vcpus, memory_mib, disk_mib;
};

struct sandbox_spec {
    const char *template;
    const char *name;         /* or NULL */
    struct sandbox_size size; /* 0 for a default */
    json_t *env, *metadata;   /* objects, or NULL */
};

struct accepted {
    char sandbox_id[UUID_SIZE];
    char operation_id[UUID_SIZE];
    PGresult *finished; /* for operation_at(), if it ended within the hold; the caller owns it */
};

/* Both wait up to hold_ms for the operation's end. Over the quota, a create fails with ERR_LIMIT.
 */
int sandbox_create(const char *org_id, const struct sandbox_spec *spec,
                   const struct idempotency *idempotency, int64_t hold_ms, struct accepted *ret,
                   struct error *err);
int sandbox_delete(const char *org_id, const char *id, const struct idempotency *idempotency,
                   int64_t hold_ms, struct accepted *ret, struct error *err);

struct sandbox {
    const char *id, *state, *template, *created_at, *updated_at;
    const char *name, *failure, *template_digest, *node_id, *runtime; /* or NULL */
    const char *metadata;                                             /* JSON */
    struct sandbox_size size, requested_size;
};

/* Any may be NULL. */
struct sandbox_filter {
    const char *states;   /* separated by commas */
    const char *template; /* a name, or a reference as it was given */
    const char *name;
    const json_t *metadata; /* keys, and their values as text */
};

int sandbox_get(const char *org_id, const char *id, PGresult **ret, struct error *err);
/* Newest first. */
int sandbox_list(const char *org_id, const struct sandbox_filter *filter, struct range range,
                 PGresult **ret, struct error *err);
struct sandbox sandbox_at(const PGresult *rows, int row);
