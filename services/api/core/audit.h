/* The audit log: the table audit_events, which only ever grows at its end and ages out. */
#pragma once

#include "core/auth.h"

/* Who asks for something, and in which organization: an operator may act in another's. */
struct actor {
    const struct principal *principal;
    const char *org_id;            /* or NULL */
    const char *peer, *request_id; /* or NULL */
};

/* All but `action` may be NULL. Nothing in it may be a secret. */
struct audit_event {
    const char *action;  /* "<kind of target>.<verb>" */
    const char *outcome; /* "ok" if NULL; else "refused", "failed" or "requested" */
    const char *reason;
    const char *target_id, *project_id, *sandbox_id;
    const json_t *details; /* an object */
};

/* Appends an event, within the transaction or, if that is NULL, on its own. */
int audit_record(struct db *transaction, const struct actor *actor, const struct audit_event *event,
                 struct error *err);

/* A change and its event, which commit together or not at all. Declare the transaction
 * AUTO_ROLLBACK. It holds the lock of the actor's organization. */
int audit_begin(const struct actor *actor, struct db **ret, struct error *err);
int audit_commit(struct db **transaction, const struct actor *actor,
                 const struct audit_event *event, struct error *err);

/* Both, around a statement that gives one JSON object, as for core_query_json(). That object is the
 * event's details unless it has some. `ret` may be NULL. */
int audit_change(const struct actor *actor, struct audit_event event, const char *sql,
                 struct db_args args, const char *what, json_t **ret, struct error *err);

/* Both, around a statement that gives an `acceptance`, whose outcome `check` turns into an error or
 * 0. A replay is not recorded again. */
int audit_accept(const struct actor *actor, const struct audit_event *event, const char *sql,
                 struct db_args args, int (*check)(const char *outcome, struct error *err),
                 char ret_id[UUID_SIZE], struct error *err);

/* Any may be NULL. */
struct audit_filter {
    const char *org_id;
    const char *action; /* a whole one, or its kind of target */
    const char *outcome, *user_id, *key_id, *project_id, *sandbox_id, *target_id, *host;
    const char *since, *until; /* RFC 3339; from `since` on, and before `until` */
    bool oldest_first;
};

/* Gives rows of `sequence` and `event`, which is JSON, and their number. */
int audit_list(const struct audit_filter *filter, struct range range, PGresult **ret,
               struct error *err);

/* Removes up to `batch` of the events that are past SPACE_AUDIT_RETENTION_DAYS; returns how many.
 */
int audit_prune(int batch, struct error *err);
