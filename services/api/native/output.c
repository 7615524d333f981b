/* A process's events, on an event stream or a WebSocket. */
#include "base/text.h"
#include "crypto/base64.h"
#include "native/event_id.h"
#include "native/listen.h"
#include "native/routes/terminals.h"
#include "native/sessions.h"

#include <inttypes.h>

/* How long input that came before a socket's end has to be delivered. */
#define PARTING_MS 2000

struct stream {
    struct outlet *outlet;
    enum session_kind kind;
    const char *session_id;
    struct reader *reader;
    struct event_ids ids;
    bool can_resume;
    bool shows_positions; /* in its frames, for a WebSocket that may come back */
    struct hearing hearing;
    const PGresult *accepted; /* the session's row, if this request has made it */
};

/* Takes `fields`. */
static void add_event(struct stream *stream, const char *type, int64_t id, json_t *fields)
{
    if (stream->shows_positions && id != SSE_NO_ID)
        json_object_set_new(fields, "event_id", json_integer(id));
    outlet_add(stream->outlet, type, id, fields);
}

/* The bulk of a stream: base64 needs no escaping, so this goes around jansson. */
static void add_output(struct stream *stream, const Guest__Output *output)
{
    const char *type = output->is_stderr ? "stderr" : "stdout";
    int64_t id = event_ids_output(&stream->ids, output->seq);
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "{\"type\":\"%s\",\"seq\":%" PRIu64 ",", type, output->seq);
    if (stream->shows_positions && id != SSE_NO_ID)
        buf_printf(&text, "\"event_id\":%" PRId64 ",", id);
    buf_puts(&text, "\"data_base64\":\"");
    base64_encode(&text, output->data.data, output->data.len);
    buf_puts(&text, "\"}");
    outlet_add_text(stream->outlet, type, id, &text);
}

static void add_resync(struct stream *stream, const char *reason, uint64_t next_seq)
{
    add_event(stream, "resync_required", event_ids_resync(&stream->ids, next_seq),
              json_pack("{s:s}", "reason", reason));
}

static void add_exit(struct stream *stream, const Guest__Exit *exit, bool skipped)
{
    json_t *fields = json_pack(
        "{s:o, s:i, s:s, s:b}", "process_id", json_text(reader_process_id(stream->reader)),
        "exit_code", exit->code, "status", exit_status_name(exit), "output_truncated", skipped);
    json_object_update_new(fields, render_exit_causes(exit));
    add_event(stream, "process_exited", SSE_NO_ID, fields);
    outlet_add_closed(stream->outlet, "backend_closed");
}

static void add_opening(struct stream *stream)
{
    const struct reader_route *route = reader_route(stream->reader);
    outlet_add_attached(stream->outlet, stream->kind, stream->session_id, route->generation,
                        route->node_id);
    uint32_t pid = reader_pid(stream->reader);
    json_t *fields =
        json_pack("{s:o, s:o?}", "process_id", json_text(reader_process_id(stream->reader)), "pid",
                  pid ? json_integer(pid) : NULL);
    if (stream->shows_positions)
        json_object_update_new(
            fields, json_pack("{s:I, s:b}", "input_bytes",
                              (json_int_t)MIN(stream->hearing.input->agent_bytes, INT64_MAX),
                              "terminal", reader_has_terminal(stream->reader)));
    add_event(stream, "process_started", SSE_NO_ID, fields);
    if (!stream->can_resume)
        add_resync(stream, "cursor_replay_unavailable", 1);
}

/* Returns whether more will follow. */
static bool add_next(struct stream *stream)
{
    struct reader_event event;
    struct error err;
    if (reader_next(stream->reader, &event, &err) < 0) {
        if (!coro_is_canceled())
            outlet_end_with_error(stream->outlet, NULL, &err);
        return false;
    }

    const struct reader_route *route = reader_route(stream->reader);
    if (event.kind == READER_RECEIPT || event.kind == READER_RECONNECTED)
        hearing_settle(&stream->hearing);
    switch (event.kind) {
    case READER_RECEIPT:
        return true;
    case READER_OUTPUT:
        add_output(stream, event.output);
        return true;
    case READER_GAP:
        add_resync(stream, "cursor_out_of_window", event.next_seq);
        return true;
    case READER_REWOUND:
        stream->ids.epoch = (uint8_t)event.history;
        add_resync(stream, "process_stream_reconnected", 1);
        return true;
    case READER_RECONNECTING:
        add_event(stream, "backend_reconnecting", SSE_NO_ID,
                  json_pack("{s:I, s:s}", "route_generation", (json_int_t)route->generation,
                            "reason",
                            event.is_planned ? "route_generation_changed" : "backend_restart"));
        return true;
    case READER_RECONNECTED:
        add_event(stream, "backend_reconnected", SSE_NO_ID,
                  json_pack("{s:I, s:s}", "route_generation", (json_int_t)route->generation,
                            "current_node_id", route->node_id));
        return true;
    case READER_EXITED:
        add_exit(stream, event.exit, event.skipped);
        return false;
    case READER_REVOKED:
        outlet_add_closed(stream->outlet, "revoked");
        return false;
    }
    return false;
}

static bool flush(struct stream *stream)
{
    struct error err;
    reader_cancel_on_revoke(stream->reader, coro_self());
    int r = outlet_flush(stream->outlet, &err);
    reader_cancel_on_revoke(stream->reader, NULL);
    return r == 0;
}

static void send_events(void *arg)
{
    struct stream *stream = arg;
    for (bool more = true; flush(stream) && more;)
        more = add_next(stream);
}

int open_reader(struct call *call, enum session_kind kind, const char *session_id,
                const char *token, struct reader **ret, struct error *err)
{
    if (reader_open(kind, session_id, token, ret, err) < 0)
        return error_failure(err->code);
    text_copy(call->sandbox_id, sizeof(call->sandbox_id), reader_route(*ret)->sandbox_id);
    return 0;
}

/* The caller closes stream->reader, whatever the result. */
static int attach(struct stream *stream, const char *token, int64_t last_event_id,
                  struct error *err)
{
    int r = stream->accepted && session_can_start(stream->accepted)
                ? reader_open_new(stream->accepted, &stream->reader, err)
                : open_reader(stream->outlet->call, stream->kind, stream->session_id, token,
                              &stream->reader, err);
    if (r < 0)
        return r;
    uint64_t after_seq;
    stream->can_resume = event_ids_start(
        &stream->ids, last_event_id, (uint8_t)reader_route(stream->reader)->history, &after_seq);
    return reader_attach(stream->reader, after_seq, stream->hearing.input, err);
}

int stream_output(struct call *call, const char *session_id, const char *token,
                  int64_t last_event_id, const PGresult *accepted, json_t *handle,
                  struct error *err)
{
    struct outlet outlet = {.call = call};
    struct stream stream = {&outlet, call_session_kind(call), .session_id = session_id,
                            .accepted = accepted};
    int r = attach(&stream, token, last_event_id, err);
    if (r == 0) {
        outlet_open(&outlet);
        if (handle)
            add_event(&stream, "command", SSE_NO_ID, json_pack("{s:O}", "command", handle));
        add_opening(&stream);
        send_events(&stream);
    }
    reader_close(&stream.reader);
    return r;
}

static void hear_client(void *arg)
{
    struct hearing *hearing = arg;
    listen_to_client(hearing);
    int64_t deadline = deadline_in(PARTING_MS);
    while (!input_is_settled(hearing->input) && waitq_wait(&hearing->input->changed, deadline) == 0)
        continue;
}

int drive_process(struct outlet *outlet, const char *token, const char *writer,
                  int64_t last_event_id, struct error *err)
{
    char unique[UUID_SIZE];
    uuid_generate(unique);
    struct input input = {.is_exclusive = true};
    text_format(input.writer, sizeof(input.writer), "socket:%s", writer ?: unique);
    struct stream stream = {outlet, call_session_kind(outlet->call), outlet->call->id,
                            .shows_positions = writer, .hearing = {outlet, .input = &input}};
    int r = attach(&stream, token, last_event_id, err);
    if (r == 0) {
        add_opening(&stream);
        stream.hearing.reader = stream.reader;
        struct group both = {0};
        group_spawn(&both, send_events, &stream);
        group_spawn(&both, hear_client, &stream.hearing);
        /* A client that reads no output stalls send_events(), and could go on typing. */
        reader_wake_on_revoke(stream.reader, &both.changed);
        waitq_wait(&both.changed, NO_DEADLINE);
        reader_wake_on_revoke(stream.reader, NULL);
        group_stop(&both);
        if (reader_is_revoked(stream.reader))
            outlet_add_closed(outlet, "revoked");
        if (stream.hearing.client_closed)
            outlet_add_closed(outlet, "client_closed");
    }
    reader_close(&stream.reader);
    hearing_free(&stream.hearing);
    input_free(&input);
    return r;
}
