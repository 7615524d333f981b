/* Beside the handler runs a minder, which watches for the client's end and sends the comments. */
#include "http/sse.h"

#include "base/text.h"
#include "http/connection.h"

#include <inttypes.h>

struct sse {
    struct coro *minder;
    struct lock sending;
    struct buf events; /* queued */
    struct buf wire;   /* being sent, under the lock; at first, the head */
    bool has_body;
    bool chunked;
    int64_t quiet_since;
};

static int send_events(struct http_exchange *exchange, bool is_last, struct error *err)
{
    struct sse *sse = exchange->sse;
    int r = lock_acquire(&sse->sending, NO_DEADLINE);
    if (r < 0)
        return wait_error(err, r, "send events");

    if (sse->has_body && sse->events.length > 0) {
        if (sse->chunked)
            buf_printf(&sse->wire, "%zx\r\n", sse->events.length);
        buf_append(&sse->wire, sse->events.data, sse->events.length);
        if (sse->chunked)
            buf_puts(&sse->wire, "\r\n");
    }
    if (sse->has_body && sse->chunked && is_last)
        buf_puts(&sse->wire, "0\r\n\r\n");
    /* An idle stream holds no buffer. */
    buf_free(&sse->events);

    r = connection_write(exchange->connection, sse->wire.data, sse->wire.length, err);
    buf_free(&sse->wire);
    sse->quiet_since = clock_ms();
    lock_release(&sse->sending);
    return r;
}

/* Reading is how the end shows, since libevent reports a reset to readers alone. Requests that are
 * pipelined behind the stream are kept, within a bound. */
static void mind_client(void *arg)
{
    struct http_exchange *exchange = arg;
    struct connection *connection = exchange->connection;
    struct sse *sse = exchange->sse;
    int64_t heartbeat_ms = connection->server->options.heartbeat_ms;
    struct error err;
    int r = 0;
    while (r == 0 && sse->has_body) {
        if (connection->input.length > HTTP_HEAD_MAX) {
            exchange->keep_alive = false;
            buf_clear(&connection->input);
        }
        r = connection_read(connection, sse->quiet_since + heartbeat_ms, &err);
        if (r != ERR_TIMEOUT)
            continue;
        r = 0;
        if (sse->sending.held) {
            sse->quiet_since = clock_ms();
        } else if (clock_ms() >= sse->quiet_since + heartbeat_ms) {
            buf_puts(&sse->events, ": keep-alive\n\n");
            r = send_events(exchange, false, &err);
        }
    }
    if (r != ERR_CANCELED)
        coro_cancel(connection->coro);
}

void sse_start(struct http_exchange *exchange, int status)
{
    struct sse *sse = xcalloc(1, sizeof(*sse));
    sse->has_body = !text_equal(http_method(exchange), "HEAD");
    sse->chunked = exchange->head->minor_version == 1;
    sse->quiet_since = clock_ms();

    http_add_header(exchange, "Cache-Control", "no-cache");
    http_add_header(exchange, "X-Accel-Buffering", "no");
    exchange->keep_alive = exchange->keep_alive && sse->has_body;
    exchange_start_head(exchange, status, "text/event-stream", &sse->wire);
    buf_puts(&sse->wire, sse->chunked ? "Transfer-Encoding: chunked\r\n\r\n" : "\r\n");

    if (exchange->connection->input.length == 0)
        buf_free(&exchange->connection->input);
    connection_limit_unsent(exchange->connection);
    exchange->sse = sse;
    sse->minder = coro_start(mind_client, exchange);
    exchange_end_work(exchange);
}

void sse_add(struct http_exchange *exchange, const char *type, int64_t id, const char *data,
             size_t length)
{
    struct buf *events = &exchange->sse->events;
    buf_printf(events, "event: %s\ndata: ", type);
    buf_append(events, data, length);
    if (id != SSE_NO_ID)
        buf_printf(events, "\nid: %" PRId64, id);
    buf_puts(events, "\n\n");
}

int sse_flush(struct http_exchange *exchange, struct error *err)
{
    return send_events(exchange, false, err);
}

void sse_finish(struct http_exchange *exchange)
{
    struct sse *sse = exchange->sse;
    struct error err;
    /* A canceled handler's response is cut short, so that the client can tell. */
    connection_set_waiting(exchange->connection, true);
    if (send_events(exchange, !coro_is_canceled(), &err) < 0)
        exchange->connection->broken = true;
    connection_set_waiting(exchange->connection, false);
    coro_stop(sse->minder);
    buf_free(&sse->events);
    buf_free(&sse->wire);
    free(take(&exchange->sse));
}
