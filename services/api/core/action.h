/* Changes to a sandbox. Each is accepted as an operation, which the scheduler runs; only then is
 * the sandbox's state checked. */
#pragma once

#include "core/core.h"

#define FORK_COUNT_MAX 100
/* The most operations that may wait for one sandbox. A delete is accepted all the same. */
#define BACKLOG_MAX 100

struct accepted {
    char sandbox_id[UUID_SIZE];
    char operation_id[UUID_SIZE];
    json_t *args;       /* the operation's, which name the children or snapshot that it makes */
    PGresult *finished; /* for operation_at(), if it ended within the hold */
    int64_t vcpus, memory_mib; /* of a sandbox that a claim has made; else 0 */
};

/* Accepts a zeroed one. */
void accepted_free(struct accepted *accepted);

#define AUTO_ACCEPTED AUTO(accepted_free)

/* The verbs and their arguments are those of accept_action() in SQL. `args` may be NULL. A fork
 * takes {"count"}, and it and a snapshot are given their new ids here.
 *
 * Waits up to SPACE_API_HOLD_MS for the operation's end. Fails with ERR_LIMIT over a quota or the
 * backlog. */
int action_submit(const char *org_id, const char *sandbox_id, const char *verb, const json_t *args,
                  const struct idempotency *idempotency, struct accepted *ret, struct error *err);

/* Waits for the operation's end, also through an outage of the database, and fails as it has. If
 * `finished` is still NULL afterwards, it is the wait that has failed. */
int action_await(const char *org_id, struct accepted *accepted, int64_t deadline,
                 struct error *err);

/* Runs a statement that gives an `acceptance` for this sandbox, tells the scheduler, and holds. */
int action_accept(const char *org_id, const char *sandbox_id, const char *sql, struct db_args args,
                  struct accepted *ret, struct error *err);
/* Turns the outcome of an `acceptance` into an error, or returns 0. Does not yield. */
int action_check_outcome(const char *outcome, struct error *err);
