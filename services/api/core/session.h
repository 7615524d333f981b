/* Sessions. A session is a command that waits for its first reader, then the process that it
 * became. An attach token opens one session's output, and nothing else. */
#pragma once

#include "core/auth.h"
#include "core/process.h"

/* The agent's name for the process of `sessions s`. */
#define SESSION_PROCESS_COLUMN \
    "coalesce(s.process_id, '" PROCESS_ID_PREFIX "' || s.id) AS process_id "

struct command_spec {
    json_t *argv;           /* an array of strings */
    json_t *env;            /* an object of strings, or NULL */
    const char *cwd, *user; /* or NULL */
    int64_t timeout_ms;     /* 0 for none */
};

struct session {
    const char *process_id; /* the agent's name for it */
    const char *id, *sandbox_id, *kind, *state, *created_at, *updated_at, *expires_at;
    const char *token_expires_at; /* NULL unless a token was just issued */
    int64_t reconnect_count;
};

/* Runs nothing, but counts as a command for the idle rules, and may wake the sandbox. A replay
 * gives the same session, and voids its earlier tokens. Fails with ERR_CONFLICT if the sandbox
 * cannot run commands, or a replay's session has ended. */
int session_create(const char *org_id, const char *sandbox_id, const struct command_spec *spec,
                   const struct idempotency *idempotency, char token[SECRET_SIZE], PGresult **ret,
                   struct error *err);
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
