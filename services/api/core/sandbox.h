/* Sandboxes: creating and reading them. Other changes are in core/action.h. */
#pragma once

#include "core/action.h"
#include "core/auth.h"

struct sandbox_size {
    int64_t vcpus, memory_mib, disk_mib;
};

/* What ends each of its runs, whatever it is doing. See core/run.h. */
struct sandbox_term {
    const char *action; /* "suspend", "stop" or "delete"; NULL for no deadline */
    int64_t timeout_s;
    int64_t rest_limit_s; /* 0 for none */
};

struct sandbox_spec {
    const char *template,
        *snapshot_id;         /* exactly one; with a deadline, a template and maybe a snapshot */
    const char *name;         /* or NULL */
    struct sandbox_size size; /* 0 for a default */
    json_t *env, *metadata;   /* objects, or NULL */

    struct sandbox_term term;
    /* Only with a deadline, when `env` also adds to a snapshot's. Either may be NULL. */
    const char *snapshot_alias; /* tried if there is no such template */
    json_t *ingress;

    /* These the spec owns. Each is in its stored form, or NULL for the default. */
    json_t *lifecycle, *network_policy, *egress_profiles;
    json_t *mounts; /* [{volume_id, path, read_only}], not empty */
};

/* Accepts a zeroed one. Does not yield. */
void sandbox_spec_free(struct sandbox_spec *spec);

/* Holds, and fails over the quota, as action_submit() does. A snapshot that is not ready is
 * ERR_PRECONDITION. */
int sandbox_create(const struct principal *owner, const struct sandbox_spec *spec,
                   const struct idempotency *idempotency, struct accepted *ret, struct error *err);

/* Answers as a replay if the key's create was accepted before schema version 3, and with this
 * digest. Else fails as for a key that is taken. */
int sandbox_replay_early_create(const char *org_id, const struct idempotency *idempotency,
                                struct accepted *ret, struct error *err);

/* The stored state behind a snapshot, or a sandbox that has no VM. */
struct capture_info {
    const char *type; /* "full" or "disk"; NULL if there is none */
    const char *created_at;
    const char *durable_at, *upload_problem; /* or NULL */
    int64_t size_bytes;
};

/* What capture_at() reads, from the table `captures c`. */
#define CAPTURE_COLUMNS                                        \
    "c.type AS capture_type, c.size_bytes, c.upload_problem, " \
    "rfc3339(c.created_at) AS captured_at, rfc3339(c.durable_at) AS durable_at "
struct capture_info capture_at(const PGresult *rows, int row);

struct sandbox {
    const char *id, *org_id, *project_id, *user_id; /* the last may be NULL */
    const char *state, *template, *created_at, *updated_at;
    const char *name, *failure, *template_digest, *node_id, *runtime, *parent_id; /* or NULL */
    const char *expires_at;                             /* when an idle rule acts, or NULL */
    const char *metadata, *lifecycle, *egress_profiles; /* JSON */
    const char *snapshot_schedule;                      /* JSON, or NULL */
    const char *mounts;                                 /* JSON, as in a spec, or NULL */
    struct sandbox_size size, requested_size;
    const char *last_recovery; /* JSON, or NULL */
    struct capture_info saved; /* while it is suspended or stopped */

    const char *started_at;              /* its last run, or else when it was created */
    const char *ended_at, *rest_ends_at; /* NULL within a run; the second also with no limit */
    const char *deadline_action;         /* NULL if it has no deadline */
    const char *ingress;                 /* JSON, or NULL */
    const char *position;                /* for sandbox_list_by_start() */
    int64_t rest_limit_s;
    bool guest_was_silent;
    bool is_lost; /* it has failed, and had no deadline that would have kept it */
};

/* Any may be NULL. */
struct sandbox_filter {
    const char *states;   /* separated by commas */
    const char *template; /* a name, or a reference as it was given */
    const char *name;
    const json_t *metadata; /* keys, and their values as text */
    const char *project_id;
    const char *viewer; /* a principal's */
};

int sandbox_get(const char *org_id, const char *id, PGresult **ret, struct error *err);
/* Newest first. Of every organization if `org_id` is NULL. */
int sandbox_list(const char *org_id, const struct sandbox_filter *filter, struct range range,
                 PGresult **ret, struct error *err);
/* By the start of their last runs, from `since` on: RFC 3339, or NULL. The keys are positions.
 * Leaves out those that are lost. */
int sandbox_list_by_start(const char *org_id, const struct sandbox_filter *filter,
                          const char *since, bool oldest_first, struct range range, PGresult **ret,
                          struct error *err);
/* Does not yield. */
bool sandbox_position_is_valid(const char *position);
/* The egress policy in force, or JSON's null. */
int sandbox_get_policy(const char *org_id, const char *id, json_t **ret, struct error *err);
struct sandbox sandbox_at(const PGresult *rows, int row);
