/* Two coroutines share a reader. The client's reads from the node. A lookout follows the rows of
 * the session and its sandbox, so that a slow database never holds up output. */
#include "core/reader.h"

#include "base/log.h"
#include "base/text.h"
#include "core/grant.h"
#include "core/idle.h"
#include "core/node.h"
#include "core/tap.h"
#include "metrics/metrics.h"
#include "queue/queue.h"
#include "settings/settings.h"

#include <string.h>

/* How often a quiet reader heeds its lookout, and the most often that a lookout queries. */
#define HEED_MS 1000
/* How long a revoked client has to take the rest of its events. */
#define PARTING_MS 500
#define RETRY_MS 200
#define SLEEP_RECHECK_MS 10000

#define ROUTE_COLUMNS SESSION_ROUTE_COLUMNS ", s.sandbox_id, readiness(b) AS readiness "
#define ROUTE_TABLES                                           \
    "FROM sessions s JOIN sandboxes b ON b.id = s.sandbox_id " \
    "LEFT JOIN nodes n ON n.id = b.node_id "

METRIC_COUNTER(reconnects, "space_api_stream_reconnects_total",
               "Streams that lost their node and were attached again.");

struct reader {
    char session_id[UUID_SIZE];
    char org_id[UUID_SIZE];
    char *process_id;
    struct coro *lookout;
    struct idle_hold hold;

    /* As the database last showed them. */
    struct reader_route route;
    char *address; /* NULL until the sandbox is placed */
    char state[24];
    enum readiness readiness;
    char failure[256];
    bool revoked;
    struct waitq *on_revoke; /* or NULL */
    struct coro *sender;     /* or NULL */
    bool exit_noted;

    json_t *command, *sandbox_env; /* NULL once the process is known to have started */
    struct input *input;
    struct tap *tap; /* NULL while the node is away */
    uint32_t pid;
    bool has_terminal;
    int64_t next_access_ms;
    uint64_t after_seq;
    int64_t history; /* of the sandbox, in which after_seq has its meaning */
    bool skipped;
    bool rewound; /* the client has yet to be told */
};

/* A stream that waits for a sleeping sandbox does not keep it from its next idle rule. */
static void update_hold(struct reader *reader)
{
    if (reader->readiness == READINESS_RUNNING || reader->readiness == READINESS_COMING)
        idle_hold_take(&reader->hold, reader->route.sandbox_id);
    else
        idle_hold_release(&reader->hold);
}

static void take_route(struct reader *reader, const PGresult *rows)
{
    const char *address = db_text(rows, 0, "address");
    free(reader->address);
    reader->address = address ? xstrdup(address) : NULL;
    text_copy(reader->route.sandbox_id, UUID_SIZE, db_text(rows, 0, "sandbox_id"));
    text_copy(reader->route.node_id, UUID_SIZE, db_text(rows, 0, "node_id") ?: "");
    reader->route.generation = db_int(rows, 0, "generation");
    reader->route.history = db_int(rows, 0, "history");
    reader->readiness =
        idle_take_readiness(reader->route.sandbox_id, db_text(rows, 0, "readiness"));
    text_copy(reader->state, sizeof(reader->state), db_text(rows, 0, "sandbox_state"));
    text_copy(reader->failure, sizeof(reader->failure), db_text(rows, 0, "failure") ?: "");
    reader->revoked |= text_equal(db_text(rows, 0, "session_state"), "revoked");
    reader->exit_noted |= text_equal(db_text(rows, 0, "session_state"), "closed");
    update_hold(reader);
    if (reader->revoked && reader->on_revoke)
        waitq_wake_all(reader->on_revoke);
}

/* False if the database did not answer; the route then stays as it was. */
static bool refresh_route(struct reader *reader)
{
    AUTO_ROWS PGresult *rows = NULL;
    struct error err;
    int r = core_query("SELECT " ROUTE_COLUMNS ROUTE_TABLES "WHERE s.id = $1",
                       DB_ARGS(reader->session_id), &rows, &err);
    if (r > 0) {
        take_route(reader, rows);
    } else if (r == 0) {
        text_copy(reader->state, sizeof(reader->state), "deleted");
        reader->readiness = READINESS_ENDED;
    }
    return r >= 0;
}

/* It sleeps first, so a short command costs no query. */
static void look_out(void *arg)
{
    struct reader *reader = arg;
    AUTO_WATCH struct queue_watch *watch = queue_watch_start(core.queue, reader->route.sandbox_id);
    while (!reader->revoked && coro_sleep(HEED_MS) == 0)
        if (refresh_route(reader) && !reader->revoked)
            queue_watch_wait(watch, deadline_in(GRANT_RECHECK_MS));
    while (coro_sleep(PARTING_MS) == 0)
        if (reader->sender)
            coro_cancel(reader->sender);
}

static int open_at(const char *session_id, const PGresult *rows, bool was_idle, struct reader **ret,
                   struct error *err)
{
    if (core_stream_enter(err) < 0)
        return error_reason(err, ERR_LIMIT, REASON_TOO_MANY_STREAMS, "%s", err->message);

    AUTO_READER struct reader *reader = xcalloc(1, sizeof(*reader));
    text_copy(reader->session_id, UUID_SIZE, session_id);
    text_copy(reader->org_id, UUID_SIZE, db_text(rows, 0, "org_id"));
    reader->process_id = xstrdup(db_text(rows, 0, "process_id"));
    take_route(reader, rows);
    reader->history = reader->route.history;
    /* The hold takes a moment to be written, in which an idle rule must not act. */
    if (was_idle && reader->readiness == READINESS_RUNNING) {
        if (idle_access(reader->route.sandbox_id, true, &reader->readiness, err) < 0)
            return error_failure(err->code);
        if (reader->readiness != READINESS_RUNNING)
            refresh_route(reader);
    }
    const char *command = db_text(rows, 0, "command"), *env = db_text(rows, 0, "env");
    if (command && (json_parse(command, strlen(command), &reader->command, err) < 0 ||
                    json_parse(env, strlen(env), &reader->sandbox_env, err) < 0))
        return error_set(err, ERR_INTERNAL, "stored command: %s", err->message);
    reader->lookout = coro_start(look_out, reader);
    *ret = take(&reader);
    return 0;
}

int reader_open(enum session_kind kind, const char *session_id, const char *token,
                struct reader **ret, struct error *err)
{
    char hash[DIGEST_SIZE];
    secret_hash(token, hash);
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query(
        "SELECT " ROUTE_COLUMNS ", b.org_id, s.command, " SESSION_PROCESS_COLUMN ", "
        "  least(b.accessed_at, b.command_at) <= now() AS was_idle, "
        "  CASE WHEN s.command IS NOT NULL THEN command_env(b) END AS env, " GRANT_COLUMNS
            ROUTE_TABLES "WHERE s.id = $1 AND s.kind = $3",
        DB_ARGS(session_id, hash, session_kind_name(kind)), &rows, err);
    if (r < 0 || grant_check(rows, session_id, err) < 0)
        return error_failure(err->code);
    return open_at(session_id, rows, db_bool(rows, 0, "was_idle"), ret, err);
}

int reader_open_new(const PGresult *accepted, struct reader **ret, struct error *err)
{
    return open_at(db_text(accepted, 0, "id"), accepted, false, ret, err);
}

void reader_close(struct reader **pointer)
{
    struct reader *reader = take(pointer);
    if (!reader)
        return;
    coro_stop(reader->lookout);
    idle_hold_release(&reader->hold);
    tap_close(reader->tap);
    json_decref(reader->command);
    json_decref(reader->sandbox_env);
    free(reader->address);
    free(reader->process_id);
    free(reader);
    core_stream_leave();
}

static int await_start(struct reader *reader, struct error *err)
{
    const Guest__Started *started;
    if (tap_await_start(reader->tap, &started, err) < 0)
        return error_failure(err->code);
    reader->pid = started->pid;
    reader->has_terminal = started->console && started->console->columns > 0;
    return 0;
}

static int attach_once(struct reader *reader, struct error *err)
{
    if (!reader->address)
        return error_set(err, ERR_UNAVAILABLE, "the sandbox's node is unknown");
    if (reader->history != reader->route.history) {
        reader->history = reader->route.history;
        reader->rewound = true;
        reader->after_seq = 0;
    }
    /* Another may have started it a moment ago, so this still looks for the process. */
    bool cannot_start =
        !reader->input && json_integer_value(json_object_get(reader->command, "cols")) > 0;
    struct tap_request request = {
        .org_id = reader->org_id,
        .sandbox_id = reader->route.sandbox_id,
        .node_address = reader->address,
        .process_id = reader->process_id,
        .command = cannot_start ? NULL : reader->command,
        .sandbox_env = reader->sandbox_env,
        .after_seq = reader->after_seq,
        .input = reader->input,
        .is_rewound = reader->rewound,
    };
    int r = tap_open(&request, &reader->tap, err) ?: await_start(reader, err);
    if (r < 0) {
        tap_close(take(&reader->tap));
        if (r == ERR_NOT_FOUND && cannot_start)
            return error_set(err, ERR_INVALID,
                             "an event stream cannot start a command that has a terminal: attach "
                             "by WebSocket first");
        return r;
    }
    if (reader->command)
        session_note(reader->session_id, SESSION_STARTED);
    json_decref(take(&reader->command));
    json_decref(take(&reader->sandbox_env));
    return 0;
}

static int fail_not_running(const struct reader *reader, struct error *err)
{
    core_not_running(err, reader->state);
    if (*reader->failure) {
        struct error cause = *err;
        error_fill(err, cause.code, cause.reason, "%s (%s)", cause.message, reader->failure);
    }
    return ERR_CONFLICT;
}

static int check_not_ended(const struct reader *reader, struct error *err)
{
    return reader->readiness == READINESS_ENDED ? fail_not_running(reader, err) : 0;
}

/* A new attach is an access, and may wake the sandbox: once, so that a wake that fails is not asked
 * for again. */
static int wake(struct reader *reader, bool *has_woken, struct error *err)
{
    if (!*has_woken &&
        idle_access(reader->route.sandbox_id, reader->command, &reader->readiness, err) < 0)
        return error_failure(err->code);
    *has_woken = true;
    return reader->readiness == READINESS_ASLEEP ? fail_not_running(reader, err) : 0;
}

/* An open stream wakes nothing, or no suspend would last. It waits for as long as the sandbox
 * sleeps or is on its way, and `patience_ms` counts only while that should be running. */
static int attach_within(struct reader *reader, int64_t patience_ms, bool is_open,
                         struct error *err)
{
    AUTO_WATCH struct queue_watch *watch = NULL;
    int64_t give_up = deadline_in(patience_ms);
    for (bool has_woken = false;;) {
        if (reader->revoked)
            return error_set(err, ERR_UNAUTHORIZED, "the session has been revoked");
        if (!is_open && reader->readiness == READINESS_ASLEEP && wake(reader, &has_woken, err) < 0)
            return error_failure(err->code);
        int r = check_not_ended(reader, err);
        if (r < 0)
            return r;

        int64_t pause_ms = RETRY_MS;
        if (reader->readiness == READINESS_RUNNING) {
            if (attach_once(reader, err) == 0)
                return 0;
            if (!tap_is_worth_retrying(err) || clock_ms() >= give_up)
                return node_error(err);
        } else if (is_open) {
            pause_ms = SLEEP_RECHECK_MS;
            give_up = deadline_in(pause_ms + patience_ms);
        } else if (clock_ms() >= give_up) {
            return core_not_ready(err, reader->state);
        }

        if (!watch)
            watch = queue_watch_start(core.queue, reader->route.sandbox_id);
        else if (queue_watch_wait(watch, deadline_in(pause_ms)) == ERR_CANCELED)
            return wait_error(err, ERR_CANCELED, "attach");
        refresh_route(reader);
    }
}

int reader_attach(struct reader *reader, uint64_t after_seq, struct input *input, struct error *err)
{
    reader->input = input;
    reader->after_seq = after_seq;
    return attach_within(reader, settings.api_attach_wait_s * 1000, false, err);
}

const char *reader_process_id(const struct reader *reader)
{
    return reader->process_id;
}

const struct reader_route *reader_route(const struct reader *reader)
{
    return &reader->route;
}

uint32_t reader_pid(const struct reader *reader)
{
    return reader->pid;
}

bool reader_has_terminal(const struct reader *reader)
{
    return reader->has_terminal;
}

bool reader_is_revoked(const struct reader *reader)
{
    return reader->revoked;
}

void reader_wake_on_revoke(struct reader *reader, struct waitq *queue)
{
    reader->on_revoke = queue;
}

void reader_cancel_on_revoke(struct reader *reader, struct coro *sender)
{
    reader->sender = sender;
}

void reader_note_access(struct reader *reader)
{
    if (reader->readiness != READINESS_ASLEEP || clock_ms() < reader->next_access_ms)
        return;
    reader->next_access_ms = deadline_in(HEED_MS);
    enum readiness ignored;
    struct error err;
    idle_access(reader->route.sandbox_id, false, &ignored, &err);
}

static int interpret_message(struct reader *reader, const Guest__ProcessEvent *message,
                             struct reader_event *ret, struct error *err)
{
    if (!message) {
        *ret = (struct reader_event){.kind = READER_RECEIPT};
    } else if (message->kind_case == GUEST__PROCESS_EVENT__KIND_OUTPUT &&
               message->output->seq > reader->after_seq && message->output->seq <= READER_SEQ_MAX) {
        reader->after_seq = message->output->seq;
        *ret = (struct reader_event){.kind = READER_OUTPUT, .output = message->output};
    } else if (message->kind_case == GUEST__PROCESS_EVENT__KIND_GAP &&
               message->gap->next_seq >= 1 && message->gap->next_seq <= READER_SEQ_MAX) {
        /* A position beyond the end replays from the start, which skips nothing. */
        reader->skipped |= message->gap->next_seq > 1;
        reader->after_seq = message->gap->next_seq - 1;
        *ret = (struct reader_event){.kind = READER_GAP, .next_seq = message->gap->next_seq};
    } else if (message->kind_case == GUEST__PROCESS_EVENT__KIND_EXITED) {
        if (!reader->exit_noted)
            session_note(reader->session_id, SESSION_EXITED);
        *ret = (struct reader_event){.kind = READER_EXITED, .exit = message->exited};
    } else {
        return error_set(err, ERR_PROTOCOL, "the sandbox sent events out of order");
    }
    ret->skipped = reader->skipped;
    return 0;
}

static int lose_stream(struct reader *reader, struct reader_event *ret, struct error *err)
{
    tap_close(take(&reader->tap));
    if (!tap_is_worth_retrying(err))
        return node_error(err);
    log_debug("a stream lost its node", LOG_TEXT("session", reader->session_id), LOG_ERROR(err));
    refresh_route(reader);
    *ret = (struct reader_event){.kind = READER_RECONNECTING,
                                 .is_planned = reader->readiness != READINESS_RUNNING};
    return check_not_ended(reader, err);
}

int reader_next(struct reader *reader, struct reader_event *ret, struct error *err)
{
    if (!reader->tap) {
        /* Without a pause, a guest that hangs up at once would keep us spinning. */
        if (coro_sleep(RETRY_MS) < 0)
            return wait_error(err, ERR_CANCELED, "attach");
        refresh_route(reader);
        int r = attach_within(reader, settings.api_reconnect_s * 1000, true, err);
        if (r == 0) {
            metric_add(&reconnects, 1);
            session_note(reader->session_id, SESSION_RECONNECTED);
            *ret = (struct reader_event){.kind = READER_RECONNECTED};
        }
        if (r == 0 || !reader->revoked)
            return r;
    }
    if (reader->rewound) {
        reader->rewound = false;
        *ret = (struct reader_event){.kind = READER_REWOUND, .history = reader->history};
        return 0;
    }
    while (!reader->revoked) {
        /* The stream was opened while the database could not tell of a rollback. */
        if (reader->history != reader->route.history) {
            error_fill(err, ERR_STALE, "", "the sandbox was rolled back");
            return lose_stream(reader, ret, err);
        }
        const Guest__ProcessEvent *message = NULL;
        int r = tap_read(reader->tap, &message, deadline_in(HEED_MS), err);
        if (r != 0)
            return r > 0 ? interpret_message(reader, message, ret, err)
                         : lose_stream(reader, ret, err);
        r = check_not_ended(reader, err);
        if (r < 0)
            return r;
    }
    *ret = (struct reader_event){.kind = READER_REVOKED};
    return 0;
}
