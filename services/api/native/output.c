/* A process's events, as server-sent events. */
#include "base/text.h"
#include "core/reader.h"
#include "crypto/base64.h"
#include "http/sse.h"
#include "native/event_id.h"
#include "native/handlers.h"

#include <inttypes.h>

struct stream {
    struct call *call;
    const char *session_id;
    struct reader *reader;
    struct event_ids ids;
    struct buf scratch;
};

/* Takes `fields`. */
static void add_event(struct stream *stream, const char *type, int64_t id, json_t *fields)
{
    json_t *event = json_pack("{s:s}", "type", type);
    json_object_update_new(event, fields);
    call_add_event(stream->call, type, id, event);
}

/* The bulk of a stream: base64 needs no escaping, so this goes around jansson. */
static void add_output(struct stream *stream, const Guest__Output *output)
{
    const char *type = output->is_stderr ? "stderr" : "stdout";
    struct buf *text = &stream->scratch;
    buf_clear(text);
    buf_printf(text, "{\"type\":\"%s\",\"seq\":%" PRIu64 ",\"data_base64\":\"", type, output->seq);
    base64_encode(text, output->data.data, output->data.len);
    buf_puts(text, "\"}");
    sse_add(stream->call->exchange, type, event_ids_output(&stream->ids, output->seq), text->data,
            text->length);
}

static void add_resync(struct stream *stream, const char *reason, uint64_t next_seq)
{
    add_event(stream, "resync_required", event_ids_resync(&stream->ids, next_seq),
              json_pack("{s:s}", "reason", reason));
}

static void add_closed(struct stream *stream, const char *reason)
{
    add_event(stream, "closed", SSE_NO_ID, json_pack("{s:s}", "reason", reason));
}

static void add_exit(struct stream *stream, const Guest__Exit *exit, bool skipped)
{
    add_event(stream, "process_exited", SSE_NO_ID,
              json_pack("{s:o, s:i, s:s, s:b, s:b}", "process_id",
                        json_text(reader_process_id(stream->reader)), "exit_code", exit->code,
                        "status", exit_status_name(exit), "output_truncated", skipped, "oom_killed",
                        exit->oom_killed));
    add_closed(stream, "backend_closed");
}

static void add_opening(struct stream *stream)
{
    const struct reader_route *route = reader_route(stream->reader);
    uint32_t pid = reader_pid(stream->reader);
    add_event(stream, "attached", SSE_NO_ID,
              json_pack("{s:o, s:I, s:s}", "session_id",
                        id_json(SESSION_PREFIX, stream->session_id), "route_generation",
                        (json_int_t)route->generation, "current_node_id", route->node_id));
    add_event(stream, "process_started", SSE_NO_ID,
              json_pack("{s:o, s:o?}", "process_id", json_text(reader_process_id(stream->reader)),
                        "pid", pid ? json_integer(pid) : NULL));
}

/* Returns whether more will follow. */
static bool add_next(struct stream *stream)
{
    struct reader_event event;
    struct error err;
    if (reader_next(stream->reader, &event, &err) < 0) {
        /* When the api stops, the response is cut short, and the client resumes elsewhere. */
        if (!coro_is_canceled()) {
            call_add_error_event(stream->call, &err);
            add_closed(stream, "error");
        }
        return false;
    }

    const struct reader_route *route = reader_route(stream->reader);
    switch (event.kind) {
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
        add_closed(stream, "revoked");
        return false;
    }
    return false;
}

int stream_output(struct call *call, const char *session_id, const char *token,
                  int64_t last_event_id, json_t *handle, struct error *err)
{
    struct stream stream = {.call = call, .session_id = session_id};
    AUTO_READER struct reader *reader = NULL;
    if (reader_open(session_id, token, &reader, err) < 0)
        return error_failure(err->code);
    stream.reader = reader;
    const struct reader_route *route = reader_route(reader);
    text_copy(call->sandbox_id, sizeof(call->sandbox_id), route->sandbox_id);
    uint64_t after_seq;
    bool can_resume =
        event_ids_start(&stream.ids, last_event_id, (uint8_t)route->history, &after_seq);
    if (reader_attach(reader, after_seq, err) < 0)
        return error_failure(err->code);

    sse_start(call->exchange, call->route->status);
    if (handle)
        add_event(&stream, "command", SSE_NO_ID, json_pack("{s:O}", "command", handle));
    add_opening(&stream);
    if (!can_resume)
        add_resync(&stream, "cursor_replay_unavailable", 1);
    for (bool more = true; sse_flush(call->exchange, err) == 0 && more;)
        more = add_next(&stream);
    buf_free(&stream.scratch);
    return 0;
}
