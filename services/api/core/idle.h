/* What keeps a sandbox from counting as idle, and what wakes it. The scheduler applies the rules.
 */
#pragma once

#include "core/core.h"

#define IDLE_SECONDS_MAX INT64_C(4294967295)

/* What a caller that needs the guest can expect. */
enum readiness {
    READINESS_RUNNING,
    READINESS_COMING, /* it will run without more being asked */
    READINESS_ASLEEP, /* its processes wait for a wake */
    READINESS_ENDED,
};

/* Reads what readiness() or access_sandbox() gave in SQL, and tells the scheduler of a wake that
 * was queued. Does not yield. */
enum readiness idle_take_readiness(const char *sandbox_id, const char *answer);

/* Restarts the sandbox's clocks, and wakes it if its rules say so. */
int idle_access(const char *sandbox_id, bool is_command, enum readiness *ret, struct error *err);

/* Sets the time of the sandbox's only rule, and restarts its clock; *ret has `expires_at`. Fails
 * with ERR_PRECONDITION unless that rule suspends or deletes for lack of access. */
int idle_set_timeout(const char *org_id, const char *sandbox_id, int64_t timeout_s,
                     const struct idempotency *idempotency, PGresult **ret, struct error *err);

/* While it is held, no idle rule acts on the sandbox. All holds of the process are written
 * together, in the background, so none of these calls yields or fails. Zeroed is not held. */
struct idle_hold {
    char id[UUID_SIZE];
};

void idle_hold_take(struct idle_hold *hold, const char *sandbox_id);
/* Restarts the sandbox's clocks. Accepts one that is not held. */
void idle_hold_release(struct idle_hold *hold);

/* Bracket all use of holds. Stopping writes the last releases, and so yields. */
void idle_start(void);
void idle_stop(void);
