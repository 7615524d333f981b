#include "core/session.h"

#include "base/log.h"
#include "base/text.h"
#include "core/idle.h"
#include "core/sandbox.h"
#include "core/traced.h"
#include "queue/queue.h"

#define NOTE_RETRY_MS 500
#define NOTE_ATTEMPTS 7200

#define SESSION_COLUMNS                                                          \
    "s.id, s.sandbox_id, s.kind, s.target, s.state, s.reconnect_count, "         \
    "rfc3339(s.created_at) AS created_at, rfc3339(s.updated_at) AS updated_at, " \
    "rfc3339(s.expires_at) AS expires_at, " SESSION_PROCESS_COLUMN
#define NO_TOKEN ", NULL AS token_expires_at "
#define IN_LIVE_SANDBOX                                                                    \
    "s.sandbox_id = (SELECT id FROM sandboxes WHERE org_id = $1 AND id = $2 AND state <> " \
    "'deleted') "

static const char *const kind_names[] = {
    [SESSION_PROCESS] = "process",       [SESSION_TERMINAL] = "terminal",
    [SESSION_FILE_WATCH] = "file_watch", [SESSION_PORT] = "port",
    [SESSION_PROTOCOL] = "protocol",
};

const char *session_kind_name(enum session_kind kind)
{
    return kind_names[kind];
}

bool session_kind_parse(const char *name, enum session_kind *ret)
{
    for (enum session_kind kind = 0; kind < SESSION_KIND_COUNT; kind++) {
        if (text_equal(kind_names[kind], name)) {
            *ret = kind;
            return true;
        }
    }
    return false;
}

bool session_kind_has_process(enum session_kind kind)
{
    return kind == SESSION_PROCESS || kind == SESSION_TERMINAL;
}

static int session_ended(struct error *err)
{
    return error_reason(err, ERR_CONFLICT, REASON_SESSION_ENDED, "the session has ended");
}

/* It has one of the three texts. */
struct draft {
    enum session_kind kind;
    const char *command, *process_id, *target;
};

static int accept_session(const char *org_id, const char *sandbox_id, struct draft draft,
                          const struct idempotency *idempotency, char token[SECRET_SIZE],
                          PGresult **ret, struct error *err)
{
    char id[UUID_SIZE], hash[DIGEST_SIZE];
    uuid_generate(id);
    secret_generate(token);
    secret_hash(token, hash);
    AUTO_ROWS PGresult *rows = NULL;
    int r = traced_query(
        NULL,
        "SELECT outcome, access, rfc3339(token_expires_at) AS token_expires_at, " SESSION_COLUMNS
        ", " SESSION_ROUTE_COLUMNS ", access AS readiness, b.org_id, s.command, "
        "  CASE WHEN s.command IS NOT NULL THEN command_env(b) END AS env "
        "FROM accept_session($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) a, "
        "LATERAL (SELECT (a.session).*) s "
        "LEFT JOIN sandboxes b ON b.id = $4 AND b.org_id = $1 LEFT JOIN nodes n ON n.id = "
        "b.node_id",
        DB_ARGS(org_id, idempotency->key, idempotency->request, sandbox_id, id, draft.command,
                draft.process_id, hash, kind_names[draft.kind], draft.target),
        &rows, err);
    if (r < 0)
        return r;
    const char *outcome = db_text(rows, 0, "outcome");
    r = core_check_outcome(outcome, err);
    if (r < 0)
        return r;
    if (text_equal(outcome, "session_ended"))
        return session_ended(err);
    if (!db_text(rows, 0, "id"))
        return core_not_running(err, outcome);
    idle_take_readiness(sandbox_id, db_text(rows, 0, "access") ?: "");
    *ret = take(&rows);
    return 0;
}

int session_create(const char *org_id, const char *sandbox_id, enum session_kind kind,
                   const struct command_spec *spec, const struct idempotency *idempotency,
                   char token[SECRET_SIZE], PGresult **ret, struct error *err)
{
    AUTO_JSON json_t *command = json_pack(
        "{s:O, s:O*, s:s*, s:s*, s:I, s:b, s:i, s:i}", "argv", spec->argv, "env", spec->env, "cwd",
        spec->cwd, "user", spec->user, "timeout_ms", (json_int_t)spec->timeout_ms, "stdin",
        spec->takes_input, "cols", (int)spec->columns, "rows", (int)spec->rows);
    AUTO_FREE char *text = json_format(command);
    return accept_session(org_id, sandbox_id, (struct draft){kind, .command = text}, idempotency,
                          token, ret, err);
}

/* The join shows the sandbox as it was before the access, which may have waited for a change. */
bool session_can_start(const PGresult *rows)
{
    return text_equal(db_text(rows, 0, "outcome"), "accepted") && db_text(rows, 0, "command") &&
           text_equal(db_text(rows, 0, "access"), "running") &&
           text_equal(db_text(rows, 0, "sandbox_state"), "running");
}

int session_open(const char *org_id, const char *sandbox_id, enum session_kind kind,
                 const json_t *target, const struct idempotency *idempotency,
                 char token[SECRET_SIZE], PGresult **ret, struct error *err)
{
    AUTO_FREE char *text = json_format(target);
    return accept_session(org_id, sandbox_id, (struct draft){kind, .target = text}, idempotency,
                          token, ret, err);
}

int session_adopt(const char *org_id, const char *sandbox_id, const char *process_id,
                  const struct idempotency *idempotency, char token[SECRET_SIZE], PGresult **ret,
                  struct error *err)
{
    AUTO_MESSAGE Guest__ProcessList *known = NULL;
    int r = process_get(org_id, sandbox_id, process_id, &known, err);
    struct draft draft = {SESSION_PROCESS, .process_id = process_id};
    return r < 0 ? r : accept_session(org_id, sandbox_id, draft, idempotency, token, ret, err);
}

int session_renew(const char *org_id, const char *sandbox_id, const char *id,
                  char token[SECRET_SIZE], PGresult **ret, struct error *err)
{
    char hash[DIGEST_SIZE];
    secret_generate(token);
    secret_hash(token, hash);
    int r = core_query_row(
        NULL,
        "WITH s AS (UPDATE sessions s SET expires_at = DEFAULT, updated_at = now() "
        "           WHERE " IN_LIVE_SANDBOX "AND id = $3 AND state <> 'revoked' RETURNING *), "
        "token AS (INSERT INTO attach_tokens (token_hash, session_id) SELECT $4, id FROM s "
        "          RETURNING expires_at) "
        "SELECT " SESSION_COLUMNS ", rfc3339(token.expires_at) AS token_expires_at FROM s, token",
        DB_ARGS(org_id, sandbox_id, id, hash), "session", ret, err);
    if (r != ERR_NOT_FOUND)
        return r;
    AUTO_ROWS PGresult *revoked = NULL;
    r = session_get(org_id, sandbox_id, id, &revoked, err);
    return r < 0 ? r : session_ended(err);
}

int session_revoke(const char *org_id, const char *sandbox_id, const char *id, PGresult **ret,
                   struct error *err)
{
    int r = core_query_row(
        NULL,
        "UPDATE sessions s SET state = 'revoked', command = NULL, updated_at = now() "
        "WHERE " IN_LIVE_SANDBOX "AND id = $3 RETURNING " SESSION_COLUMNS NO_TOKEN,
        DB_ARGS(org_id, sandbox_id, id), "session", ret, err);
    if (r == 0)
        queue_publish(core.queue, sandbox_id);
    return r;
}

int session_get(const char *org_id, const char *sandbox_id, const char *id, PGresult **ret,
                struct error *err)
{
    return core_query_row(NULL,
                          "SELECT " SESSION_COLUMNS NO_TOKEN "FROM sessions s "
                          "WHERE " IN_LIVE_SANDBOX "AND id = $3",
                          DB_ARGS(org_id, sandbox_id, id), "session", ret, err);
}

int session_list(const char *org_id, const char *sandbox_id, const char *kind, struct range range,
                 PGresult **ret, struct error *err)
{
    AUTO_ROWS PGresult *sandbox = NULL;
    int r = sandbox_get(org_id, sandbox_id, &sandbox, err);
    if (r == 0)
        r = core_query(
            "SELECT " SESSION_COLUMNS NO_TOKEN "FROM sessions s "
            "WHERE sandbox_id = $1 AND id < $2 AND ($3::text IS NULL OR kind = $3) "
            "ORDER BY id DESC LIMIT $4",
            DB_ARGS(sandbox_id, range.after ?: UUID_ABOVE_ALL, kind, DB_INT(range.limit + 1)), ret,
            err);
    return r < 0 ? r : 0;
}

struct session session_at(const PGresult *rows, int row)
{
    enum session_kind kind = SESSION_PROCESS;
    session_kind_parse(db_text(rows, row, "kind"), &kind);
    return (struct session){
        .id = db_text(rows, row, "id"),
        .sandbox_id = db_text(rows, row, "sandbox_id"),
        .process_id = db_text(rows, row, "process_id"),
        .kind = kind,
        .target = db_text(rows, row, "target"),
        .state = db_text(rows, row, "state"),
        .created_at = db_text(rows, row, "created_at"),
        .updated_at = db_text(rows, row, "updated_at"),
        .expires_at = db_text(rows, row, "expires_at"),
        .token_expires_at = db_text(rows, row, "token_expires_at"),
        .reconnect_count = db_int(rows, row, "reconnect_count"),
    };
}

struct note {
    char id[UUID_SIZE];
    enum session_event event;
};

static void write_note(void *arg)
{
    /* Notes may be written in any order: the state only moves forward. */
    static const char *const statements[] = {
        [SESSION_STARTED] = "UPDATE sessions SET state = 'open', command = NULL, "
                            "updated_at = now() WHERE id = $1 AND state = 'pending'",
        [SESSION_RECONNECTED] = "UPDATE sessions SET reconnect_count = reconnect_count + 1, "
                                "updated_at = now() WHERE id = $1",
        [SESSION_EXITED] = "UPDATE sessions SET state = 'closed', command = NULL, "
                           "updated_at = now() WHERE id = $1 AND state IN ('pending', 'open')",
    };
    AUTO_FREE struct note *note = arg;
    struct error err;
    /* A guest can cause any number of reconnects, so those notes must not pile up in an outage. */
    int r, attempts = note->event == SESSION_RECONNECTED ? 1 : NOTE_ATTEMPTS;
    do
        r = core_query(statements[note->event], DB_ARGS(note->id), NULL, &err);
    while (r == ERR_UNAVAILABLE && --attempts > 0 && coro_sleep(NOTE_RETRY_MS) == 0);
    if (r < 0)
        log_warn("cannot record a session's state", LOG_TEXT("session", note->id), LOG_ERROR(&err));
}

void session_note(const char *id, enum session_event event)
{
    struct note *note = xmalloc(sizeof(*note));
    text_copy(note->id, UUID_SIZE, id);
    note->event = event;
    group_spawn(&core.background, write_note, note);
}
