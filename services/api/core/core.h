/* What the api does, in no dialect's terms. A dialect parses requests, calls the core, and renders
 * what it returns. Ids here are bare UUIDs, which the dialect has checked. Every call that takes an
 * organization treats another's resources as missing. Unless a header says otherwise, calls yield,
 * and fail with ERR_UNAVAILABLE while the database is away.
 *
 * Records point into query results, which the caller owns (AUTO_ROWS).
 *
 * The process holds nothing that a restart, or another replica, would miss. */
#pragma once

#include "base/id.h"
#include "db/db.h"
#include "json/json.h"

struct core {
    struct db *db;
    struct queue *queue;
    struct rpc_channel *broker;
    struct platform *platform; /* the operator's egress rules */
    struct group background;   /* work that outlives its request */
    size_t stream_count;
};

extern struct core core;

/* Does not yield. */
int core_open(struct error *err);
/* Waits for the database, and brings it up to date. Nothing else may be called before. */
int core_start(const char *admin_password, struct error *err);
/* After all calls have returned. */
void core_close(void);

/* db_query() on the pool, with errors that a client may be shown. */
int core_query(const char *sql, struct db_args args, PGresult **ret, struct error *err);
/* The same for a statement that gives one JSON value. No row is ERR_NOT_FOUND: "no such <what>". */
int core_query_json(const char *sql, struct db_args args, const char *what, json_t **ret,
                    struct error *err);
/* Both within a transaction, or on the pool if that is NULL. */
int core_query_in(struct db *transaction, const char *sql, struct db_args args, PGresult **ret,
                  struct error *err);
int core_query_json_in(struct db *transaction, const char *sql, struct db_args args,
                       const char *what, json_t **ret, struct error *err);
/* core_query_in() for a statement that must give or change a row. Returns 0, or fails with
 * ERR_NOT_FOUND: "no such <what>". `ret` may be NULL. */
int core_query_row(struct db *transaction, const char *sql, struct db_args args, const char *what,
                   PGresult **ret, struct error *err);
/* core_query() with a plan for these arguments: for lists whose filters decide which index serves.
 */
int core_query_filtered(const char *sql, struct db_args args, PGresult **ret, struct error *err);
/* Passes on the result of any other db_*() call, with such an error. Does not yield. */
int core_hide_outage(int r, struct error *err);

/* Counts an event stream against the limit, or fails with ERR_LIMIT. Neither yields. */
int core_stream_enter(struct error *err);
void core_stream_leave(void);

/* Reasons that errors carry. */
#define REASON_QUOTA "quota_exceeded"
#define REASON_RATE "request_rate"
#define REASON_KEY_CONFLICT "idempotency_conflict"
#define REASON_SESSION_ENDED "session_ended"
#define REASON_NOT_READY "not_ready"
#define REASON_NODE_AWAY "node_unavailable"
#define REASON_STATE_PREFIX                                              \
    "state=" /* ERR_CONFLICT: the state of a sandbox that is not running \
              */

/* Fills in the error for a sandbox in this state. Does not yield. */
int core_not_running(struct error *err, const char *state);
/* The same for one that is on its way, and has been waited for in vain. */
int core_not_ready(struct error *err, const char *state);

/* Makes a request safe to repeat. Both are SHA-256 digests. */
struct idempotency {
    char key[DIGEST_SIZE];     /* of the client's key and its scope */
    char request[DIGEST_SIZE]; /* of all that the request means */
};

/* Turns the refusals that all accept_*() functions in SQL share into errors; else returns 0. */
int core_check_outcome(const char *outcome, struct error *err);

/* Part of a collection. A list gives up to limit + 1 rows: the last shows that there are more. */
struct range {
    const char *after; /* the key of the last item seen, or NULL */
    int limit;
};

/* Where a list that goes by falling id starts. */
#define UUID_ABOVE_ALL "ffffffff-ffff-ffff-ffff-ffffffffffff"
