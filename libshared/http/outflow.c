#include "http/outflow.h"

#include "base/text.h"
#include "http/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define WRITES_PER_TURN 16
#define UPGRADED_READ_SIZE KIB(64)

struct outflow {
    struct buf head; /* until it is sent */
    bool has_body, chunked;
    int64_t left; /* or HTTP_LENGTH_UNKNOWN */
    unsigned writes;
};

void http_start(struct http_exchange *exchange, int status, const char *content_type,
                int64_t length)
{
    struct outflow *flow = xcalloc(1, sizeof(*flow));
    flow->has_body = !text_equal(http_method(exchange), "HEAD") && status != 204 && status != 304;
    flow->chunked = flow->has_body && length < 0 && exchange->head->minor_version == 1;
    flow->left = flow->has_body ? length : 0;
    exchange->outflow = flow;

    exchange_start_head(exchange, status, content_type, &flow->head);
    if (flow->chunked)
        buf_puts(&flow->head, "Transfer-Encoding: chunked\r\n");
    else if (length >= 0 && status != 204)
        buf_printf(&flow->head, "Content-Length: %" PRId64 "\r\n", length);
    buf_puts(&flow->head, "\r\n");
}

static int send_piece(struct http_exchange *exchange, const void *data, size_t length, bool is_last,
                      struct error *err)
{
    struct outflow *flow = exchange->outflow;
    bool is_chunk = flow->chunked && (length > 0 || is_last);
    char size[24] = "";
    if (is_chunk)
        text_format(size, sizeof(size), "%zx\r\n", length);
    struct iovec pieces[] = {
        {flow->head.data, flow->head.length},
        {size, strlen(size)},
        {(void *)data, length},
        {"\r\n", is_chunk ? 2 : 0},
    };
    int r = connection_write_pieces(exchange->connection, pieces, ARRAY_LEN(pieces), err);
    buf_free(&flow->head);
    return r;
}

int http_write(struct http_exchange *exchange, const void *data, size_t length, struct error *err)
{
    struct outflow *flow = exchange->outflow;
    /* A client that is always ready must not have the loop to itself. */
    if (++flow->writes % WRITES_PER_TURN == 0)
        coro_yield();
    if (!flow->has_body)
        length = 0;
    if (flow->left >= 0 && length > (uint64_t)flow->left) {
        http_abort(exchange);
        return error_set(err, ERR_TOO_LARGE, "the response is longer than was announced");
    }
    if (flow->left >= 0)
        flow->left -= (int64_t)length;
    return send_piece(exchange, data, length, false, err);
}

void http_abort(struct http_exchange *exchange)
{
    exchange->connection->broken = true;
}

void outflow_finish(struct http_exchange *exchange)
{
    struct outflow *flow = exchange->outflow;
    struct error err;
    connection_set_waiting(exchange->connection, true);
    send_piece(exchange, NULL, 0, !coro_is_canceled(), &err);
    connection_set_waiting(exchange->connection, false);
    if (flow->left > 0)
        http_abort(exchange);
    free(take(&exchange->outflow));
}

static void mind_client(void *arg)
{
    struct connection *connection = arg;
    if (coro_wait_fd(connection->fd, WAIT_HANGUP, NO_DEADLINE) == 0 && !coro_is_canceled())
        coro_cancel(connection->coro);
}

void http_cancel_on_close(struct http_exchange *exchange)
{
    if (!exchange->minder)
        exchange->minder = coro_start(mind_client, exchange->connection);
}

int http_upgrade(struct http_exchange *exchange, struct buf *early, struct error *err)
{
    struct connection *connection = exchange->connection;
    AUTO_BUF struct buf head = {0};
    coro_stop(take(&exchange->minder));
    exchange->keep_alive = false;
    exchange_start_head(exchange, 101, NULL, &head);
    buf_puts(&head, "\r\n");
    exchange_end_work(exchange);
    int r = connection_write(connection, head.data, head.length, err);
    if (r < 0)
        return r;
    if (connection->input.length > 0)
        buf_append(early, connection->input.data, connection->input.length);
    buf_free(&connection->input);
    return connection->fd;
}

ssize_t http_upgraded_read(struct http_exchange *exchange, struct buf *out, struct error *err)
{
    for (;;) {
        int r = connection_wait(exchange->connection, 0, NO_DEADLINE);
        if (r < 0)
            return wait_error(err, r, "read from the client");
        ssize_t count = connection_receive(
            exchange->connection, buf_reserve(out, UPGRADED_READ_SIZE), UPGRADED_READ_SIZE);
        if (count >= 0) {
            buf_commit(out, (size_t)count);
            return count;
        }
        if (errno != EAGAIN && errno != EINTR)
            return error_set(err, ERR_CLOSED, "the client has gone");
    }
}

int http_upgraded_write(struct http_exchange *exchange, const void *data, size_t length,
                        struct error *err)
{
    struct connection *connection = exchange->connection;
    for (size_t sent = 0; sent < length;) {
        ssize_t count =
            connection_send(connection, &(struct iovec){(char *)data + sent, length - sent}, 1);
        if (count < 0 && errno != EAGAIN && errno != EINTR)
            return error_set(err, ERR_CLOSED, "the client has gone");
        int r = count < 0 ? coro_wait_fd(connection->fd, WAIT_WRITE, NO_DEADLINE) : 0;
        if (r < 0) {
            connection->broken = true;
            return wait_error(err, r, "send to the client");
        }
        sent += (size_t)MAX(count, 0);
    }
    return 0;
}
