/* An operation's row, from its claim to its end. Every call yields.
 *
 * A claim is a lease. If its holder dies, the lease runs out and the operation is claimed again,
 * with a higher attempt and a higher generation. The old holder's writes here then match no row,
 * and nodes refuse its requests. */
#pragma once

#include "db/db.h"

#define LEASE_MS 4000

struct operation {
    PGresult *row; /* which the strings point into */
    const char *id, *verb, *sandbox_id, *sandbox_state;
    int64_t attempt, generation, age_ms;

    const char *template;
    const char *template_digest; /* NULL if there is no such release */
    bool template_has_releases;
    uint32_t vcpus, memory_mib, disk_mib;

    const char *node_id; /* NULL if the sandbox was never placed */
    char runtime[32];    /* set by the step that learns it */
};

void operation_free(struct operation *operation);

/* Claims the sandbox's next operation. A sandbox that is being created is placed on `node_id`,
 * unless that is NULL, and its template is pinned. Returns 1, or 0 if there is none to claim now.
 */
int operation_claim(const char *sandbox_id, const char *node_id, struct operation *ret,
                    struct error *err);

/* These fail with ERR_STALE if the lease has passed to someone else. */
int operation_renew(const struct operation *operation, struct error *err);
int operation_enter_state(const struct operation *operation, const char *sandbox_state,
                          struct error *err);
/* Gives it back, to be claimed again after a pause. */
int operation_requeue(const struct operation *operation, const struct error *cause,
                      struct error *err);
/* `cause` is NULL on success. Returns whether the sandbox has more operations waiting. */
int operation_finish(const struct operation *operation, const char *state,
                     const char *sandbox_state, const struct error *cause, struct error *err);
