/* An operation's row, from its claim to its end. Every call yields.
 *
 * A claim is a lease. If its holder dies, the lease runs out and the operation is claimed again,
 * with a higher attempt and a higher generation. The old holder's writes here then match no row,
 * and nodes refuse its requests.
 *
 * Whoever locks both locks a sandbox's row before its operations', and a parent before its
 * children. */
#pragma once

#include "base/id.h"
#include "db/db.h"
#include "json/json.h"

#define LEASE_MS 4000
/* How many nodes may refuse a launch before it fails. */
#define REFUSALS_MAX 6

/* Which later operations of the sandbox have long been waiting for this one. */
enum waiting {
    WAITING_NONE,
    WAITING_OTHER,
    WAITING_DELETE
};

struct operation {
    PGresult *row; /* which the strings point into */
    const char *id, *sandbox_id, *origin;
    /* What it does now: its own verb, or one that follows from it. */
    const char *verb;
    const char *from_state;
    json_t *args;
    int64_t attempt, generation, age_ms;
    bool entered_state; /* the claim has changed the sandbox's state */
    bool moot;          /* an idle rule asked for it, and no longer applies */
    enum waiting waiting;

    const char *template;
    const char *template_digest; /* NULL if there is no such release */
    bool template_has_releases;
    const char *release_capture_id, *release_config; /* NULL if the digest has no contents */
    uint32_t vcpus, memory_mib, disk_mib;
    const char *node_id; /* NULL if the sandbox was never placed */
    /* Placement's. That node was chosen for this launch, and may have been called. */
    bool is_placed;
    const char *holder_id; /* from holder_for() in SQL */
    /* Where its capture was last; and the runtime, CPU and VMM that took it. Each may be NULL. */
    const char *home_id, *saved_runtime, *saved_cpu_model, *saved_vmm_version;
    char placed_on[UUID_SIZE], refused_by[REFUSALS_MAX][UUID_SIZE];
    size_t refusal_count;

    const char *network; /* for a launch; NULL if it is closed */
    /* The sandbox's capture, or NULL; and whether a VM can carry on from it, or must boot. */
    const char *saved_id;
    bool saved_is_restorable;

    json_t *mounts; /* from mounts_for_operation() in SQL; NULL if the sandbox has no volume */
    bool is_helper; /* it only serves a volume's files */

    /* Steps set these. */
    char runtime[32];
    char capture_id[UUID_SIZE]; /* what the operation has taken or chosen; else empty */
    bool capture_has_memory;
    uint64_t capture_bytes;
    json_t *saved_drives; /* {drive: bytes}, or NULL */
};

void operation_free(struct operation *operation);
/* Whether an argument is true. */
bool operation_has_flag(const struct operation *operation, const char *name);

/* Claims the sandbox's next operation. Where there is only one node and it takes work, a sandbox
 * that is to be launched is placed on it at once, and its template is pinned. Returns 1, or 0 if
 * there is none to claim now. */
int operation_claim(const char *sandbox_id, struct operation *ret, struct error *err);

/* The rest fail with ERR_STALE if the lease has passed to someone else. */

/* Also updates `waiting`. */
int operation_renew(struct operation *operation, struct error *err);
/* Makes it the sandbox's node. Returns 1, or 0 if that node takes no work. */
int operation_place(struct operation *operation, const char *node_id, struct error *err);
/* Raises the generation, so that a node which has seen the next call refuses all that came before:
 * a call that failed may still be on its way. */
int operation_void_calls(struct operation *operation, struct error *err);
/* Shows the text as its progress. A failure is ignored. */
void operation_report(const struct operation *operation, const char *text);
/* Gives it back, to be claimed again after a pause. */
int operation_requeue(const struct operation *operation, const struct error *cause,
                      struct error *err);
/* Begins a transaction in which the lease cannot pass and the sandbox's row is locked. */
int operation_begin(const struct operation *operation, struct db **ret, struct error *err);

struct ending {
    const char *outcome;       /* the operation's final state; NULL if it goes on */
    const char *next_verb;     /* what it goes on with */
    const char *sandbox_state; /* NULL leaves it */
    const char *failure;       /* why the sandbox has failed, if `cause` does not say */
    const struct error *cause; /* NULL on success */
    bool counts_as_access;
};

/* `db` is the pool, or from operation_begin(). Returns whether the sandbox has more to run. */
int operation_end(struct db *db, const struct operation *operation, const struct ending *ending,
                  struct error *err);
