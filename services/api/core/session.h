/* Sessions. A session is a command that waits for its first reader, then the process that it
 * became; or a way to a target, such as a port. An attach token opens one session, and nothing
 * else. */
#pragma once

#include "core/auth.h"
#include "core/process.h"

/* The agent's name for the process of `sessions s`. */
#define SESSION_PROCESS_COLUMN                                                     \
    "coalesce(s.process_id, CASE s.kind WHEN 'terminal' THEN '" TERMINAL_ID_PREFIX \
    "' ELSE '" PROCESS_ID_PREFIX "' END || s.id) AS process_id "
/* Where a reader finds the process of session s, whose sandbox is b on node n. */
#define SESSION_ROUTE_COLUMNS                                                                  \
    "s.state AS session_state, b.state AS sandbox_state, b.failure, b.generation, b.node_id, " \
    "b.history, n.route AS address "

#define REASON_TOO_MANY_STREAMS "too_many_streams"

enum session_kind {
    SESSION_PROCESS,
    SESSION_TERMINAL,
    SESSION_FILE_WATCH,
    SESSION_PORT,
    SESSION_PROTOCOL,
    SESSION_KIND_COUNT
};

/* These do not yield. */
const char *session_kind_name(enum session_kind kind);
bool session_kind_parse(const char *name, enum session_kind *ret);
bool session_kind_has_process(enum session_kind kind);

struct command_spec {
    json_t *argv;           /* an array of strings */
    json_t *env;            /* an object of strings, or NULL */
    const char *cwd, *user; /* or NULL */
    int64_t timeout_ms;     /* 0 for none */
    bool takes_input;
    uint32_t columns, rows; /* of its terminal; 0 for none */
};

struct session {
    const char *process_id; /* the agent's name for it */
    const char *id, *sandbox_id, *state, *created_at, *updated_at, *expires_at;
    enum session_kind kind;
    const char *target;           /* JSON, or NULL */
    const char *token_expires_at; /* NULL unless a token was just issued */
    int64_t reconnect_count;
};

/* Runs nothing, but counts as a command for the idle rules, and may wake the sandbox. A replay
 * gives the same session, and voids its earlier tokens. Fails with ERR_CONFLICT if the sandbox
 * cannot run commands, or a replay's session has ended. */
int session_create(const char *org_id, const char *sandbox_id, enum session_kind kind,
                   const struct command_spec *spec, const struct idempotency *idempotency,
                   char token[SECRET_SIZE], PGresult **ret, struct error *err);
/* Whether that has made a new command in a running sandbox. The row then has all that
 * reader_open_new() needs. */
bool session_can_start(const PGresult *rows);
/* Like session_create(), for a kind that has no process. It counts as access. `target` is an
 * object. */
int session_open(const char *org_id, const char *sandbox_id, enum session_kind kind,
                 const json_t *target, const struct idempotency *idempotency,
                 char token[SECRET_SIZE], PGresult **ret, struct error *err);
/* The same for a process that exists: one that a fork's child has inherited, or any other. Fails
 * with ERR_NOT_FOUND if the guest does not know it. */
int session_adopt(const char *org_id, const char *sandbox_id, const char *process_id,
                  const struct idempotency *idempotency, char token[SECRET_SIZE], PGresult **ret,
                  struct error *err);
/* Issues one more token, and restarts the session's life. ERR_CONFLICT if it was revoked. */
int session_renew(const char *org_id, const char *sandbox_id, const char *id,
                  char token[SECRET_SIZE], PGresult **ret, struct error *err);
/* Voids its tokens and ends its streams. The process lives on. */
int session_revoke(const char *org_id, const char *sandbox_id, const char *id, PGresult **ret,
                   struct error *err);
int session_get(const char *org_id, const char *sandbox_id, const char *id, PGresult **ret,
                struct error *err);
/* Newest first. `kind` may be NULL. */
int session_list(const char *org_id, const char *sandbox_id, const char *kind, struct range range,
                 PGresult **ret, struct error *err);
struct session session_at(const PGresult *rows, int row);

enum session_event {
    SESSION_STARTED,
    SESSION_RECONNECTED,
    SESSION_EXITED,
};

/* Records what a reader saw, in the background, so that no stream waits for the database. */
void session_note(const char *id, enum session_event event);
