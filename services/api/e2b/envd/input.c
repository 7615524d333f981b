/* The calls that write to a process. Each is a writer of its own, and is answered once the
 * process's pipe or terminal has all that it sent. */
#include "dialect/shape.h"
#include "e2b/envd/connect.h"
#include "e2b/envd/process_body.h"
#include "e2b/envd/processes.h"
#include "e2b/routes/process.h"
#include "http/outflow.h"

#include <signal.h>

/* What a client has sent before it left is still delivered, if the process takes it so soon. */
#define ABANDONED_WAIT_MS 2000

struct feed {
    struct http_exchange *exchange;
    struct found_process process;
    struct input input;
    struct tail *tail;
    int64_t deadline;
    bool has_terminal;
    uint64_t added_bytes;
};

#define AUTO_FEED AUTO(feed_close)

static void feed_close(struct feed *feed)
{
    tail_close(&feed->tail);
    input_free(&feed->input);
}

static int feed_wait(struct feed *feed, const Guest__ProcessEvent **ret, struct error *err)
{
    int r = tail_next(feed->tail, ret, MIN(feed->deadline, deadline_in(ABANDONED_WAIT_MS)), err);
    if (r == 0) {
        http_cancel_on_close(feed->exchange);
        r = tail_next(feed->tail, ret, feed->deadline, err);
    }
    return r > 0 ? 0 : error_failure(r < 0 ? r : connect_expired(err));
}

static int feed_open(struct feed *feed, const struct e2b_call *call, const json_t *message,
                     struct error *err)
{
    feed->exchange = call->exchange;
    feed->input.skips_output = true;
    uuid_generate(feed->input.writer);
    struct tap_request request = {.process_id = feed->process.id, .input = &feed->input};
    const Guest__ProcessEvent *event = NULL;
    if (envd_find_process(call, message, &feed->process, err) < 0 ||
        envd_open_tail(call, request, &feed->tail, err) < 0 || feed_wait(feed, &event, err) < 0)
        return error_failure(err->code);
    feed->has_terminal = event->started->console && event->started->console->columns > 0;
    return 0;
}

static int feed_open_unary(struct feed *feed, struct e2b_call *call, struct error *err)
{
    int64_t timeout_ms = 0;
    if (connect_timeout(call, &timeout_ms, err) < 0)
        return ERR_INVALID;
    feed->deadline = timeout_ms > 0 ? deadline_in(timeout_ms) : NO_DEADLINE;
    http_cancel_on_close(call->exchange);
    return feed_open(feed, call, call->body, err);
}

static int need_terminal(const struct feed *feed, struct error *err)
{
    return feed->has_terminal ? 0 : error_set(err, ERR_INVALID, "the command has no terminal");
}

static int feed_add(struct feed *feed, const json_t *message, struct error *err)
{
    AUTO_BUF struct buf data = {0};
    bool is_pty = false;
    if (process_parse_input(message, &data, &is_pty, err) < 0 ||
        (is_pty && need_terminal(feed, err) < 0))
        return ERR_INVALID;
    input_add(&feed->input, data.data, data.length);
    feed->added_bytes += data.length;
    return 0;
}

static int feed_settle(struct feed *feed, struct error *err)
{
    for (const Guest__ProcessEvent *event; !input_is_settled(&feed->input);)
        if (feed_wait(feed, &event, err) < 0)
            return error_failure(err->code);
    if (feed->input.bytes_confirmed < feed->added_bytes)
        return error_set(err, ERR_PRECONDITION,
                         "the command takes no input: it was started without `stdin`, its stdin "
                         "has been closed, or it has ended");
    return 0;
}

int envd_send_input(struct e2b_call *call, struct error *err)
{
    AUTO_FEED struct feed feed = {0};
    if (feed_open_unary(&feed, call, err) < 0 || feed_add(&feed, call->body, err) < 0)
        return error_failure(err->code);
    return feed_settle(&feed, err) ?: e2b_reply(call, json_object());
}

int envd_close_stdin(struct e2b_call *call, struct error *err)
{
    AUTO_FEED struct feed feed = {0};
    if (feed_open_unary(&feed, call, err) < 0)
        return error_failure(err->code);
    if (feed.has_terminal)
        return error_set(err, ERR_INVALID, "a terminal cannot be closed: send it Ctrl-D (0x04)");
    input_end(&feed.input);
    return feed_settle(&feed, err) ?: e2b_reply(call, json_object());
}

int envd_update(struct e2b_call *call, struct error *err)
{
    AUTO_FEED struct feed feed = {0};
    struct terminal_size size;
    if (process_parse_size(call->body, &size, err) < 0 || feed_open_unary(&feed, call, err) < 0 ||
        need_terminal(&feed, err) < 0)
        return error_failure(err->code);
    input_resize(&feed.input, size.columns, size.rows);
    /* The agent gives no receipt for a size, but does for the signal that follows it. */
    input_signal(&feed.input, SIGWINCH);
    return feed_settle(&feed, err) ?: e2b_reply(call, json_object());
}

static int take_event(struct feed *feed, const struct e2b_call *call, const json_t *message,
                      struct error *err)
{
    json_t *start, *data;
    if (shape_unpack(
            message,
            MEMBERS({"start", JSON_OBJECT, false, &start}, {"data", JSON_OBJECT, false, &data}),
            err) < 0)
        return ERR_INVALID;
    if (start ? feed->tail != NULL : data && !feed->tail)
        return error_set(err, ERR_INVALID, "`start` must come once, before any `data`");
    if (start)
        return feed_open(feed, call, start, err);
    return data ? feed_add(feed, data, err) : 0;
}

/* All that has arrived is delivered before more is read, so the process sets the pace. */
static int take_events(struct connect_stream *stream, struct error *err)
{
    AUTO_FEED struct feed feed = {.deadline = stream->deadline};
    for (;;) {
        AUTO_JSON json_t *message = NULL;
        int r = connect_take(stream, ENVD_INPUT_MAX_BYTES, &message, err);
        if (r == 0)
            r = feed_settle(&feed, err)
                    ?: connect_receive(stream, ENVD_INPUT_MAX_BYTES, &message, err);
        if (r <= 0)
            return r;
        if (take_event(&feed, stream->call, message, err) < 0)
            return error_failure(err->code);
    }
}

int envd_stream_input(struct e2b_call *call, struct error *err)
{
    AUTO_STREAM struct connect_stream stream;
    int r = connect_open(&stream, call, err) ?: take_events(&stream, err);
    if (r == 0)
        connect_add(&stream, json_object());
    return connect_end(&stream, r, err);
}
