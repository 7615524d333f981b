/* Start and Connect: a process's events, as a stream. */
#include "base/text.h"
#include "core/node.h"
#include "core/process.h"
#include "crypto/base64.h"
#include "e2b/envd/connect.h"
#include "e2b/envd/envelope.h"
#include "e2b/envd/names.h"
#include "e2b/envd/process_body.h"
#include "e2b/envd/processes.h"
#include "e2b/routes/process.h"
#include "loop/loop.h"

#define KEEPALIVE "{\"event\":{\"keepalive\":{}}}"
/* Some clients decode each message by itself, so the start of a character waits for its rest. */
#define HOLD_MS 2000
#define STALL_MS 10000
/* Less than this fits a socket's buffers. */
#define UNGUARDED_MAX_BYTES KIB(16)

struct relay {
    struct connect_stream *stream;
    struct tail *tail;
    bool has_terminal;
    struct buf held[2]; /* of stdout and stderr */
    int64_t release_at;

    struct coro *guard;
    uint64_t sent_bytes;
    bool is_sending;
};

static void relay_free(struct relay *relay)
{
    coro_stop(relay->guard);
    buf_free(&relay->held[0]);
    buf_free(&relay->held[1]);
}

static void add_event(struct connect_stream *stream, const char *kind, json_t *event)
{
    connect_add(stream, json_pack("{s:{s:o}}", "event", kind, event));
}

static void add_data(struct relay *relay, bool is_stderr, size_t length)
{
    if (length == 0)
        return;
    struct buf *out = &relay->stream->out, *held = &relay->held[is_stderr];
    const char *name = relay->has_terminal ? "pty" : is_stderr ? "stderr" : "stdout";
    size_t begun = envelope_begin(out, ENVELOPE_MESSAGE);
    buf_printf(out, "{\"event\":{\"data\":{\"%s\":\"", name);
    base64_encode(out, held->data, length);
    buf_puts(out, "\"}}}");
    envelope_end(out, begun);
    buf_consume(held, length);
    if (held->length == 0)
        buf_free(held);
}

static void add_output(struct relay *relay, const Guest__Output *output)
{
    if (output->data.len == 0)
        return;
    bool is_stderr = output->is_stderr;
    struct buf *held = &relay->held[is_stderr];
    buf_append(held, output->data.data, output->data.len);
    add_data(relay, is_stderr, held->length - process_unfinished_bytes(held->data, held->length));
    if (held->length > 0)
        relay->release_at = deadline_in(HOLD_MS);
}

static void release_held(struct relay *relay)
{
    add_data(relay, false, relay->held[0].length);
    add_data(relay, true, relay->held[1].length);
    relay->release_at = NO_DEADLINE;
}

static int add_exit(struct relay *relay, const Guest__Exit *exit, struct error *err)
{
    if (exit->status == GUEST__EXIT_STATUS__EXIT_STATUS_TIMED_OUT)
        return error_set(err, ERR_TIMEOUT, "the command was killed at its timeout");
    add_event(relay->stream, "end", process_end_json(exit));
    return 0;
}

/* Sync Python reads a background command's stream only in wait(), which a server's owner never
 * calls. So a client that has stopped reading no longer sets the command's pace. */
static void guard_against_stalls(void *arg)
{
    struct relay *relay = arg;
    for (uint64_t seen = relay->sent_bytes; coro_sleep(STALL_MS) == 0; seen = relay->sent_bytes)
        if (relay->is_sending && relay->sent_bytes == seen)
            tail_let_go(relay->tail);
}

static int send_added(struct relay *relay, struct error *err)
{
    relay->sent_bytes += relay->stream->out.length;
    if (!relay->guard && relay->sent_bytes > UNGUARDED_MAX_BYTES)
        relay->guard = coro_start(guard_against_stalls, relay);
    relay->is_sending = true;
    int r = connect_tend(relay->stream, KEEPALIVE, err);
    relay->is_sending = false;
    return r;
}

static int relay_events(struct connect_stream *stream, struct tail *tail,
                        const Guest__Started *started, struct error *err)
{
    AUTO(relay_free)
    struct relay relay = {.stream = stream, .tail = tail, .release_at = NO_DEADLINE};
    relay.has_terminal = started->console && started->console->columns > 0;
    add_event(stream, "start", json_pack("{s:I}", "pid", (json_int_t)started->pid));
    for (int r = connect_flush(stream, err); r >= 0;) {
        const Guest__ProcessEvent *event = NULL;
        r = tail_next(tail, &event, MIN(connect_wake_time(stream), relay.release_at), err);
        if (r > 0 && event->kind_case == GUEST__PROCESS_EVENT__KIND_OUTPUT)
            add_output(&relay, event->output);
        else if (r != 0 || clock_ms() >= relay.release_at)
            release_held(&relay);

        if (r > 0 && event->kind_case == GUEST__PROCESS_EVENT__KIND_EXITED)
            return add_exit(&relay, event->exited, err);
        if (r > 0 && event->kind_case == GUEST__PROCESS_EVENT__KIND_GAP)
            return error_reason(err, ERR_PRECONDITION, REASON_DATA_LOST,
                                "this stream fell too far behind the command, and has missed "
                                "output: connect to the command again");
        if (r >= 0)
            r = send_added(&relay, err);
    }
    return error_failure(err->code);
}

static int await_start(const struct connect_stream *stream, struct tail *tail,
                       const Guest__Started **ret, struct error *err)
{
    const Guest__ProcessEvent *event = NULL;
    int r = tail_next(tail, &event, stream->deadline, err);
    if (r <= 0)
        return error_failure(r < 0 ? r : connect_expired(err));
    *ret = event->started;
    return 0;
}

/* An old agent starts the command without what it does not know. */
static int check_agent(const struct e2b_call *call, const struct tap_request *request,
                       const Guest__Started *started, struct error *err)
{
    AUTO_MESSAGE Guest__ProcessList *list = NULL;
    if (*(json_get_text(request->command, "tag") ?: "") &&
        process_get(call->org_id, call->sandbox_id, request->process_id, &list, err) < 0)
        return error_failure(err->code);
    if ((!list || *list->processes[0]->tag) && (!request->has_own_console || started->console))
        return 0;
    process_kill(call->org_id, call->sandbox_id, request->process_id, err);
    return node_agent_outdated(err);
}

int envd_start(struct e2b_call *call, struct error *err)
{
    AUTO_STREAM struct connect_stream stream;
    AUTO_JSON json_t *message = NULL, *command = NULL, *env = e2b_environment(call);
    char user[ENVD_USER_SIZE];
    if (connect_open(&stream, call, err) < 0 || connect_receive_only(&stream, &message, err) < 0 ||
        envd_user_parse(http_header(call->exchange, "authorization"), user, err) < 0 ||
        process_parse_start(message, &command, err) < 0)
        return error_failure(err->code);
    json_object_set_new(command, "user", json_text(user));
    json_object_set_new(command, "timeout_ms", json_integer(stream.timeout_ms));

    char uuid[UUID_SIZE], id[PROCESS_ID_SIZE];
    uuid_generate(uuid);
    text_format(id, sizeof(id), "e2b_%s", uuid);
    struct tap_request request = {
        .process_id = id,
        .command = command,
        .sandbox_env = env,
        .has_own_console = json_is_true(json_object_get(command, "stdin")),
    };
    AUTO_TAIL struct tail *tail = NULL;
    const Guest__Started *started = NULL;
    if (envd_open_tail(call, request, &tail, err) < 0 ||
        await_start(&stream, tail, &started, err) < 0) {
        bool is_commands_fault =
            text_equal(err->reason, "start_failed") || text_equal(err->reason, "exec_failed");
        if (is_commands_fault && err->code != ERR_LIMIT)
            err->code = ERR_INVALID;
        return error_failure(err->code);
    }
    int r = check_agent(call, &request, started, err) ?: relay_events(&stream, tail, started, err);
    return connect_end(&stream, r, err);
}

int envd_connect(struct e2b_call *call, struct error *err)
{
    AUTO_STREAM struct connect_stream stream;
    AUTO_JSON json_t *message = NULL;
    struct found_process process;
    if (connect_open(&stream, call, err) < 0 || connect_receive_only(&stream, &message, err) < 0 ||
        envd_find_process(call, message, &process, err) < 0)
        return error_failure(err->code);

    struct tap_request request = {.process_id = process.id, .after_seq = process.last_seq};
    AUTO_TAIL struct tail *tail = NULL;
    const Guest__Started *started = NULL;
    if (envd_open_tail(call, request, &tail, err) < 0 ||
        await_start(&stream, tail, &started, err) < 0)
        return error_failure(err->code);
    return connect_end(&stream, relay_events(&stream, tail, started, err), err);
}
