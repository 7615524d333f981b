/* Listening, and the life of a connection: wait for a head, run the handler, repeat, linger. */
#include "http/connection.h"

#include "base/log.h"
#include "loop/io.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#define READ_SIZE KIB(16)
#define LINGER_MS 5000
#define FULL_RETRY_MS 20

bool connection_set_waiting(struct connection *connection, bool is_waiting)
{
    bool was_waiting = connection->is_waiting;
    if (is_waiting && !was_waiting)
        TAILQ_INSERT_TAIL(&connection->server->waiting, connection, waiting_link);
    else if (!is_waiting && was_waiting)
        TAILQ_REMOVE(&connection->server->waiting, connection, waiting_link);
    connection->is_waiting = is_waiting;
    return was_waiting;
}

int connection_read(struct connection *connection, int64_t deadline, struct error *err)
{
    for (;;) {
        /* Waiting first gives the others a turn however fast this client sends, and spares an idle
         * connection its buffer. */
        int r = coro_wait_fd(connection->fd, WAIT_READ, deadline);
        if (r == 0 && clock_ms() > deadline)
            r = ERR_TIMEOUT;
        if (r < 0)
            return wait_error(err, r, "read the request");
        ssize_t count = read(connection->fd, buf_reserve(&connection->input, READ_SIZE), READ_SIZE);
        if (count > 0) {
            buf_commit(&connection->input, (size_t)count);
            return 0;
        }
        if (count == 0 || (errno != EAGAIN && errno != EINTR))
            return error_set(err, ERR_CLOSED, "the client closed the connection");
    }
}

int connection_write(struct connection *connection, const void *data, size_t length,
                     struct error *err)
{
    const char *next = data;
    while (length > 0 && !connection->broken) {
        ssize_t count = send(connection->fd, next, length, MSG_NOSIGNAL);
        if (count >= 0) {
            next += count;
            length -= (size_t)count;
        } else if (errno != EAGAIN && errno != EINTR) {
            connection->broken = true;
        } else {
            int64_t deadline = deadline_in(connection->server->options.write_timeout_ms);
            int r = coro_wait_fd(connection->fd, WAIT_WRITE, deadline);
            if (r < 0) {
                connection->broken = true;
                return wait_error(err, r, "send the response");
            }
        }
    }
    return connection->broken ? error_set(err, ERR_CLOSED, "the client has gone") : 0;
}

void connection_end_work(struct connection *connection)
{
    connection->server->working--;
    waitq_wake_all(&connection->server->work_ended);
}

static int read_head(struct http_exchange *exchange, struct error *err)
{
    struct connection *connection = exchange->connection;
    int64_t deadline = deadline_in(connection->server->options.read_timeout_ms);
    ssize_t length;
    while ((length = http_parse_head(exchange->parser, connection->input.data,
                                     connection->input.length, err)) == 0) {
        int r = connection_read(connection, deadline, err);
        if (r < 0)
            return r;
    }
    if (length < 0)
        return (int)length;
    buf_consume(&connection->input, (size_t)length);
    exchange->head = http_parser_head(exchange->parser);
    return url_parse(exchange->head->target, &exchange->url, err);
}

static void refuse(struct http_exchange *exchange, const struct error *err)
{
    const struct http_options *options = &exchange->connection->server->options;
    int status = err->code == ERR_TOO_LARGE ? 431 : err->code == ERR_TIMEOUT ? 408 : 400;
    if (options->refuse)
        options->refuse(exchange, status, err->message, options->arg);
    else
        http_respond(exchange, status, "text/plain", err->message, strlen(err->message));
}

static void run_handler(struct http_exchange *exchange)
{
    struct http_server *server = exchange->connection->server;
    exchange->keep_alive = exchange->head->keep_alive;
    server->working++;
    server->options.handle(exchange, server->options.arg);
    if (!exchange->status)
        http_respond(exchange, 500, NULL, NULL, 0);
    if (exchange->sse)
        sse_finish(exchange);
    else
        connection_end_work(exchange->connection);
}

/* Returns whether the connection can carry another request. */
static bool serve_request(struct connection *connection)
{
    struct http_exchange exchange = {.connection = connection, .parser = http_parser_new()};
    struct error err;
    int r = read_head(&exchange, &err);
    connection_set_waiting(connection, false);
    if (r == 0)
        run_handler(&exchange);
    else if (r != ERR_CLOSED && r != ERR_CANCELED)
        refuse(&exchange, &err);
    http_parser_free(exchange.parser);
    url_free(&exchange.url);
    buf_free(&exchange.headers);
    return exchange.keep_alive && !connection->broken && !coro_is_canceled();
}

/* Closing with unread input sends a reset, which can destroy a response that the client has yet to
 * read. So say that we are done, and discard input until it is done too. */
static void linger(struct connection *connection)
{
    if (connection->broken || shutdown(connection->fd, SHUT_WR) < 0)
        return;
    connection_set_waiting(connection, true);
    int64_t deadline = deadline_in(LINGER_MS);
    struct error err;
    do
        buf_clear(&connection->input);
    while (connection_read(connection, deadline, &err) == 0);
}

static void serve_connection(void *arg)
{
    struct connection *connection = arg;
    const struct http_options *options = &connection->server->options;
    connection->coro = coro_self();
    for (int64_t timeout_ms = options->read_timeout_ms;; timeout_ms = options->idle_timeout_ms) {
        struct error err;
        if (connection->input.length > 0)
            coro_yield();
        else
            buf_free(&connection->input);
        connection_set_waiting(connection, true);
        if (connection->input.length == 0 &&
            connection_read(connection, deadline_in(timeout_ms), &err) < 0)
            break;
        if (!serve_request(connection)) {
            linger(connection);
            break;
        }
    }
    connection_set_waiting(connection, false);
    close_fd(&connection->fd);
    buf_free(&connection->input);
    free(connection);
}

static void describe_peer(struct connection *connection)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {.v6 = {0}};
    socklen_t length = sizeof(address);
    if (getpeername(connection->fd, &address.any, &length) < 0)
        return;
    if (address.any.sa_family == AF_INET)
        inet_ntop(AF_INET, &address.v4.sin_addr, connection->peer, sizeof(connection->peer));
    else if (address.any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, &address.v6.sin6_addr, connection->peer, sizeof(connection->peer));
}

/* Fails only when canceled. */
static int make_room(struct http_server *server)
{
    while (server->connections.count >= server->options.max_connections) {
        struct connection *oldest = TAILQ_FIRST(&server->waiting);
        if (oldest) {
            connection_set_waiting(oldest, false);
            coro_cancel(oldest->coro);
        }
        if (waitq_wait(&server->connections.changed, deadline_in(FULL_RETRY_MS)) == ERR_CANCELED)
            return ERR_CANCELED;
    }
    return 0;
}

static void accept_connections(void *arg)
{
    struct http_server *server = arg;
    for (;;) {
        struct error err;
        AUTO_CLOSE int fd = io_accept(server->listen_fd, &err);
        if (fd < 0 && fd != ERR_CANCELED)
            log_error("the HTTP listener has failed", LOG_ERROR(&err));
        if (fd < 0 || make_room(server) < 0)
            return;
        struct connection *connection = xcalloc(1, sizeof(*connection));
        connection->server = server;
        connection->fd = take_fd(&fd);
        describe_peer(connection);
        group_spawn(&server->connections, serve_connection, connection);
        /* Let it read its request before a flood of newcomers can displace it. */
        coro_yield();
    }
}

int http_server_start_with(const char *address, const struct http_options *options,
                           struct http_server **ret, struct error *err)
{
    int fd = io_listen(address, err);
    if (fd < 0)
        return fd;
    struct http_server *server = xcalloc(1, sizeof(*server));
    server->options = *options;
    server->options.max_connections = options->max_connections ?: 64;
    server->options.idle_timeout_ms = options->idle_timeout_ms ?: 120000;
    server->options.read_timeout_ms = options->read_timeout_ms ?: 30000;
    server->options.write_timeout_ms = options->write_timeout_ms ?: 30000;
    server->options.heartbeat_ms = options->heartbeat_ms ?: 15000;
    server->listen_fd = fd;
    TAILQ_INIT(&server->waiting);
    server->acceptor = coro_start(accept_connections, server);
    *ret = server;
    return 0;
}

int http_server_start(const char *address,
                      void (*handle)(struct http_exchange *exchange, void *arg), void *arg,
                      struct http_server **ret, struct error *err)
{
    return http_server_start_with(address, &(struct http_options){.handle = handle, .arg = arg},
                                  ret, err);
}

void http_server_drain(struct http_server *server, int64_t deadline)
{
    server->draining = true;
    while (server->working > 0)
        if (waitq_wait(&server->work_ended, deadline) < 0)
            return;
}

void http_server_stop(struct http_server *server)
{
    if (!server)
        return;
    coro_stop(server->acceptor);
    close_fd(&server->listen_fd);
    group_stop(&server->connections);
    free(server);
}
