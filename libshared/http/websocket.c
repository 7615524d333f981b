#include "http/websocket.h"

#include "crypto/base64.h"
#include "http/connection.h"
#include "http/hop.h"
#include "http/outflow.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define KEY_BYTES 16
#define CLOSE_WAIT_MS 1000
/* Pongs that a client does not take stop it from being read. */
#define BACKLOG_MAX MIB(1)

struct websocket {
    struct connection *connection;
    struct ws_codec *codec;
    size_t sent; /* of the codec's output */
    int64_t quiet_since;
};

static int check_handshake(struct http_exchange *exchange, struct error *err)
{
    if (!hop_wants_websocket(exchange->head))
        return error_set(err, ERR_INVALID, "this route takes only a WebSocket upgrade");
    if (!http_header_lists(exchange, "sec-websocket-version", "13")) {
        http_add_header(exchange, "Sec-WebSocket-Version", "13");
        return error_set(err, ERR_INVALID, "Sec-WebSocket-Version must be 13");
    }
    const char *key = http_header(exchange, "sec-websocket-key") ?: "";
    AUTO_BUF struct buf nonce = {0};
    if (!base64_decode(&nonce, key, strlen(key)) || nonce.length != KEY_BYTES)
        return error_set(err, ERR_INVALID, "Sec-WebSocket-Key must be 16 bytes in base64");
    return 0;
}

int websocket_accept(struct http_exchange *exchange, const char *protocol, size_t message_max_bytes,
                     struct websocket **ret, struct error *err)
{
    if (check_handshake(exchange, err) < 0)
        return ERR_INVALID;
    char accept[WS_ACCEPT_SIZE];
    ws_accept_key(http_header(exchange, "sec-websocket-key"), accept);
    http_add_header(exchange, "Upgrade", "websocket");
    http_add_header(exchange, "Sec-WebSocket-Accept", accept);
    if (protocol)
        http_add_header(exchange, "Sec-WebSocket-Protocol", protocol);
    AUTO_BUF struct buf early = {0};
    int fd = http_upgrade(exchange, &early, err);
    if (fd < 0)
        return fd;
    connection_limit_unsent(exchange->connection);

    struct websocket *ws = xcalloc(1, sizeof(*ws));
    ws->connection = exchange->connection;
    ws->codec = ws_codec_new(false, message_max_bytes);
    ws->quiet_since = clock_ms();
    ws_codec_feed(ws->codec, early.data, early.length);
    *ret = ws;
    return 0;
}

/* Sends as much as the socket takes now. Returns how much is left. */
static ssize_t send_some(struct websocket *ws, struct error *err)
{
    struct connection *connection = ws->connection;
    struct buf *output = ws_codec_output(ws->codec);
    if (!connection->broken && ws->sent < output->length) {
        ssize_t count = connection_send(
            connection, &(struct iovec){output->data + ws->sent, output->length - ws->sent}, 1);
        connection->broken = count < 0 && errno != EAGAIN && errno != EINTR;
        ws->sent += (size_t)MAX(count, 0);
        ws->quiet_since = clock_ms();
    }
    if (connection->broken || ws->sent == output->length) {
        buf_free(output);
        ws->sent = 0;
    } else if (ws->sent > BACKLOG_MAX) {
        buf_consume(output, ws->sent);
        ws->sent = 0;
    }
    return connection->broken ? error_set(err, ERR_CLOSED, "the client has gone")
                              : (ssize_t)(output->length - ws->sent);
}

static int flush_until(struct websocket *ws, int64_t deadline, struct error *err)
{
    int64_t patience_ms = ws->connection->server->options.write_timeout_ms;
    ssize_t left;
    while ((left = send_some(ws, err)) > 0) {
        int r =
            coro_wait_fd(ws->connection->fd, WAIT_WRITE, MIN(deadline, deadline_in(patience_ms)));
        ws->connection->broken |= r == ERR_TIMEOUT;
        if (r < 0)
            return wait_error(err, r, "send on the WebSocket");
    }
    return (int)left;
}

int websocket_flush(struct websocket *ws, struct error *err)
{
    return flush_until(ws, NO_DEADLINE, err);
}

void websocket_add(struct websocket *ws, enum ws_type type, const void *data, size_t length)
{
    ws_codec_add(ws->codec, type, data, length);
}

int websocket_probe(struct websocket *ws, struct error *err)
{
    if (ws_codec_output(ws->codec)->length == 0)
        ws_codec_ping(ws->codec);
    ws->quiet_since = clock_ms();
    return send_some(ws, err) < 0 ? ERR_CLOSED : 0;
}

static int receive(struct websocket *ws, struct error *err)
{
    /* Shared by all sockets, since nothing here yields. */
    static char bytes[BULK_READ_SIZE];
    ssize_t count = connection_receive(ws->connection, bytes, sizeof(bytes));
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        return error_set(err, ERR_CLOSED, "the client closed the connection");
    ws_codec_feed(ws->codec, bytes, (size_t)MAX(count, 0));
    return 0;
}

int websocket_read(struct websocket *ws, struct buf *out, int64_t deadline, struct error *err)
{
    int64_t heartbeat_ms = ws->connection->server->options.heartbeat_ms;
    int r;
    while ((r = ws_codec_next(ws->codec, out, err)) == 0) {
        if (clock_ms() >= deadline)
            return wait_error(err, ERR_TIMEOUT, "read the WebSocket");
        /* A client that can no longer be written to may have left last words. */
        ssize_t left = send_some(ws, err);
        if (left > (ssize_t)BACKLOG_MAX && flush_until(ws, deadline, err) < 0)
            return error_failure(err->code);
        r = connection_wait(ws->connection, left > 0 ? WAIT_WRITE : 0,
                            MIN(deadline, ws->quiet_since + heartbeat_ms));
        if (r == ERR_CANCELED)
            return wait_error(err, r, "read the WebSocket");
        if (r == 0)
            r = receive(ws, err);
        else
            r = clock_ms() >= ws->quiet_since + heartbeat_ms ? websocket_probe(ws, err) : 0;
        if (r < 0)
            return r;
    }
    return r;
}

void websocket_close(struct websocket *ws, int code)
{
    if (!ws)
        return;
    struct error err;
    ws_codec_close(ws->codec, code);
    if (websocket_flush(ws, &err) == ERR_CANCELED) {
        bool was_shielded = coro_shield(true);
        flush_until(ws, deadline_in(CLOSE_WAIT_MS), &err);
        coro_shield(was_shielded);
    }
    ws_codec_free(ws->codec);
    free(ws);
}
