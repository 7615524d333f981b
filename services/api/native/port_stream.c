/* A TCP session's /attach: one connection to the port, with its bytes in binary frames. */
#include "core/tunnel.h"
#include "native/attach.h"
#include "native/client_frame.h"

#define FAREWELL_MS 5000
#define PROBE_MS 15000

struct stream {
    struct outlet *outlet;
    struct tunnel *tunnel;
    struct coro *handler;
    bool is_writing; /* to the server, and so not reading the client */
    bool client_left;
};

/* Returns whether the client stays. */
static bool answer_text(struct stream *stream, const struct buf *text)
{
    struct outlet *outlet = stream->outlet;
    struct frame frame;
    struct error err;
    if (frame_from_text(buf_text(text), text->length, &frame, &err) < 0) {
        outlet_add_error(outlet, "attach_frame_invalid", &err);
        return true;
    }
    buf_free(&frame.data);
    if (frame.type == FRAME_CLOSE) {
        outlet_add_closed(outlet, "client_closed");
        return false;
    }
    if (frame.type == FRAME_CLOSE_STDIN)
        tunnel_end(stream->tunnel, &err);
    if (frame.type == FRAME_CLOSE_STDIN || frame.type == FRAME_HEARTBEAT) {
        outlet_add(outlet, "control_accepted", SSE_NO_ID,
                   json_pack("{s:I}", "seq", (json_int_t)frame.seq));
        return true;
    }
    error_fill(&err, ERR_INVALID, "",
               "a TCP session takes binary frames, and close_stdin, heartbeat and close");
    outlet_add_error(outlet,
                     frame.type == FRAME_ATTACH ? "already_attached" : "input_not_supported", &err);
    return true;
}

/* Returns whether the client stays. If the server has gone, the other direction reports it. */
static bool take_message(struct stream *stream)
{
    AUTO_BUF struct buf message = {0};
    struct error err;
    int type = websocket_read(stream->outlet->ws, &message, NO_DEADLINE, &err);
    if (type == WS_TEXT) {
        bool stays = answer_text(stream, &message);
        return outlet_flush(stream->outlet, &err) == 0 && stays;
    }
    if (type != WS_BINARY)
        return false;
    stream->is_writing = true;
    tunnel_write(stream->tunnel, message.data, message.length, &err);
    stream->is_writing = false;
    return !coro_is_canceled();
}

/* Closing the tunnel at once could lose the last of what the client sent. */
static void listen_for_bytes(void *arg)
{
    struct stream *stream = arg;
    while (take_message(stream))
        continue;
    if (coro_is_canceled())
        return;
    struct error err;
    stream->client_left = stream->is_writing = true;
    tunnel_end(stream->tunnel, &err);
    if (coro_sleep(FAREWELL_MS) == 0)
        coro_cancel(stream->handler);
}

static void probe_client(void *arg)
{
    struct stream *stream = arg;
    struct error err;
    while (coro_sleep(PROBE_MS) == 0)
        if (stream->is_writing && websocket_probe(stream->outlet->ws, &err) < 0)
            coro_cancel(stream->handler);
}

static int pass_to_client(struct stream *stream, struct error *err)
{
    AUTO_BUF struct buf data = {0};
    ssize_t count;
    while ((count = tunnel_read(stream->tunnel, &data, err)) > 0) {
        if (!stream->client_left) {
            websocket_add(stream->outlet->ws, WS_BINARY, data.data, data.length);
            if (outlet_flush(stream->outlet, err) < 0)
                return wait_error(err, ERR_CANCELED, "send to the client");
        }
        buf_clear(&data);
    }
    return (int)count;
}

int attach_port(struct outlet *outlet, const struct grant *grant, struct error *err)
{
    if (!text_equal(json_get_text(grant->target, "protocol") ?: "", "tcp"))
        return error_set(err, ERR_INVALID, "only a TCP session can be attached to: use /proxy");
    AUTO_TUNNEL struct tunnel *tunnel = NULL;
    if (tunnel_open_session(grant, true, &tunnel, err) < 0)
        return error_failure(err->code);
    outlet_add_attached(outlet, grant->kind, grant->id, grant->generation, grant->node_id);
    if (outlet_flush(outlet, err) < 0)
        return wait_error(err, ERR_CANCELED, "send to the client");

    struct stream stream = {.outlet = outlet, .tunnel = tunnel, .handler = coro_self()};
    struct group helpers = {0};
    group_spawn(&helpers, listen_for_bytes, &stream);
    group_spawn(&helpers, probe_client, &stream);
    int r = pass_to_client(&stream, err);
    group_stop(&helpers);
    if (tunnel_withdrawal(tunnel))
        outlet_add_closed(outlet, tunnel_withdrawal(tunnel));
    return r;
}
