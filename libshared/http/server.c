/* Listening, and the life of a connection: wait for a head, run the handler, repeat, linger. */
#include "http/connection.h"

#include "base/log.h"
#include "base/text.h"
#include "loop/io.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define UNSENT_MAX KIB(128)
#define PROGRESS_LOOKS 100 /* in one write timeout */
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
    return connection_read_up_to(connection, READ_SIZE, deadline, err);
}

int connection_read_up_to(struct connection *connection, size_t size, int64_t deadline,
                          struct error *err)
{
    for (;;) {
        /* Waiting first gives the others a turn however fast this client sends, and spares an idle
         * connection its buffer. */
        int r = connection_wait(connection, 0, deadline);
        if (r == 0 && clock_ms() > deadline)
            r = ERR_TIMEOUT;
        if (r < 0)
            return wait_error(err, r, "read the request");
        ssize_t count = connection_receive(connection, buf_reserve(&connection->input, size), size);
        if (count > 0) {
            buf_commit(&connection->input, (size_t)count);
            return 0;
        }
        if (count == 0 || (errno != EAGAIN && errno != EINTR))
            return error_set(err, ERR_CLOSED, "the client closed the connection");
    }
}

static int count_unsent(int fd)
{
    int bytes = 0;
    ioctl(fd, SIOCOUTQ, &bytes);
    return bytes;
}

/* A socket turns writable only once much of its queue has gone, which a slow client may take long
 * over. Any progress restarts the clock. It is looked for often, since what was in flight counts as
 * progress too, and must not earn a client that reads nothing a second timeout. */
static int wait_for_room(const struct connection *connection)
{
    int64_t timeout_ms = connection->server->options.write_timeout_ms;
    int64_t deadline = deadline_in(timeout_ms);
    for (;;) {
        int unsent = count_unsent(connection->fd);
        int r = coro_wait_fd(connection->fd, WAIT_WRITE,
                             MIN(deadline, deadline_in(timeout_ms / PROGRESS_LOOKS + 1)));
        if (r != ERR_TIMEOUT)
            return r;
        if (count_unsent(connection->fd) < unsent)
            deadline = deadline_in(timeout_ms);
        else if (clock_ms() >= deadline)
            return r;
    }
}

int connection_write_pieces(struct connection *connection, struct iovec *pieces, size_t count,
                            struct error *err)
{
    for (size_t sent = 0; !connection->broken;) {
        for (; count > 0 && sent >= pieces->iov_len; pieces++, count--)
            sent -= pieces->iov_len;
        if (count == 0)
            return 0;
        *pieces = (struct iovec){(char *)pieces->iov_base + sent, pieces->iov_len - sent};

        ssize_t result = connection_send(connection, pieces, count);
        sent = (size_t)MAX(result, 0);
        if (result >= 0 || errno == EINTR)
            continue;
        if (errno != EAGAIN)
            break;
        int r = wait_for_room(connection);
        if (r < 0) {
            connection->broken = true;
            return wait_error(err, r, "send the response");
        }
    }
    connection->broken = true;
    return error_set(err, ERR_CLOSED, "the client has gone");
}

int connection_write(struct connection *connection, const void *data, size_t length,
                     struct error *err)
{
    return connection_write_pieces(connection, &(struct iovec){(void *)data, length}, 1, err);
}

/* A unix socket has no such option, and a small buffer anyway. */
void connection_limit_unsent(struct connection *connection)
{
    setsockopt(connection->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){UNSENT_MAX}, sizeof(int));
}

void exchange_end_work(struct http_exchange *exchange)
{
    if (exchange->is_endless)
        return;
    exchange->is_endless = true;
    exchange->connection->server->working--;
    waitq_wake_all(&exchange->connection->server->work_ended);
}

static int parse_target(struct http_exchange *exchange, struct error *err)
{
    const struct http_options *options = &exchange->connection->server->options;
    const char *target = exchange->head->target;
    int r = url_parse(target, &exchange->url, err);
    if (r == 0 || *target != '/' || !options->is_opaque ||
        !options->is_opaque(exchange, options->arg))
        return r;
    char *path = xstrndup(target, strcspn(target, "?"));
    text_sanitize(path);
    exchange->url = (struct url){.path = path, .storage = path};
    return 0;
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
    return parse_target(exchange, err);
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
    coro_stop(take(&exchange->minder));
    if (!exchange->status)
        http_respond(exchange, 500, NULL, NULL, 0);
    if (exchange->sse)
        sse_finish(exchange);
    if (exchange->outflow)
        outflow_finish(exchange);
    exchange_end_work(exchange);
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
    tls_say_goodbye(connection);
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
    if (options->tls)
        tls_begin(connection, options->tls);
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
    tls_end(connection);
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
