/* Operations, as the database has them. */
#pragma once

#include "core/core.h"

/* What operation_at() reads. */
#define OPERATION_COLUMNS                                                                     \
    "id, coalesce(sandbox_id, volume_id) AS sandbox_id, volume_id, "                          \
    "  verb, state, progress, result_state, error_code, error_reason, "                       \
    "  origin, args->>'snapshot_id' AS snapshot_id, result->'children' AS children, "         \
    "  args->'recovery' AS recovery, "                                                        \
    "  error_message, rfc3339(created_at) AS created_at, rfc3339(updated_at) AS updated_at, " \
    "  rfc3339(started_at) AS started_at, rfc3339(completed_at) AS completed_at "

struct operation {
    const char *id, *sandbox_id, *verb, *origin, *state, *progress, *created_at, *updated_at;
    bool is_of_volume; /* `sandbox_id` is then the volume's */
    /* NULL until they apply. error_code is a name from base/error.h. */
    const char *started_at, *completed_at, *result_state;
    const char *snapshot_id; /* that it takes */
    const char *children;    /* that a fork made, as a JSON array */
    const char *recovery;    /* that it follows from, as JSON */
    const char *error_code, *error_reason, *error_message;
};

int operation_get(const char *org_id, const char *id, PGresult **ret, struct error *err);
/* Newest first; of every organization if `org_id` is NULL. Returns the number of rows. */
int operation_list(const char *org_id, struct range range, PGresult **ret, struct error *err);
struct operation operation_at(const PGresult *rows, int row);
