/* `forward`. The main thread accepts connections and keeps each port's token fresh; every
 * connection has a thread. */
#include "base/clock.h"
#include "base/text.h"
#include "client/reply.h"
#include "verbs/forward_link.h"
#include "verbs/port_spec.h"
#include "verbs/print.h"
#include "verbs/signals.h"
#include "verbs/verbs.h"
#include "json/json.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define PORTS_MAX 32
#define CONNECTIONS_MAX 256
/* A token lasts five minutes. */
#define RENEW_MS 120000
#define TICK_MS 5000
#define BUSY_MS 50

struct port {
    int local, remote;
    int listen_fds[2];
    char *session_path, *url, *token;
    int64_t renew_unix_ms; /* by the clock that runs on while this machine sleeps */
};

struct connection {
    pthread_t thread;
    struct client *client;
    const struct port *port;
    char *token;
    int fd, stop_fd;
};

struct forwarder {
    struct client *client;
    struct port ports[PORTS_MAX];
    size_t port_count;
    struct connection *connections[CONNECTIONS_MAX];
    size_t connection_count;
    int stop_fd;
};

static void connection_free(struct connection *connection)
{
    close_fd(&connection->fd);
    client_free(connection->client);
    free(connection->token);
    free(connection);
}

static void *serve_connection(void *arg)
{
    struct connection *connection = arg;
    struct error err;
    int result = forward_link_run(connection->client, connection->port->url, connection->token,
                                  connection->fd, connection->stop_fd, &err);
    if (result < 0 && result != ERR_CANCELED)
        print_notice("port %d: %s", connection->port->remote, err.message);
    close_fd(&connection->fd);
    return NULL;
}

static void reap(struct forwarder *forwarder, bool waits)
{
    for (size_t i = forwarder->connection_count; i-- > 0;) {
        struct connection *connection = forwarder->connections[i];
        if ((waits ? pthread_join : pthread_tryjoin_np)(connection->thread, NULL) != 0)
            continue;
        connection_free(connection);
        forwarder->connections[i] = forwarder->connections[--forwarder->connection_count];
    }
}

/* Returns the mask to restore. */
static sigset_t block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

static void poll_unless_signaled(struct pollfd *fds, size_t count, long timeout_ms)
{
    sigset_t before = block_signals();
    struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000000};
    if (!signals_last())
        ppoll(fds, count, &timeout, &before);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void accept_connection(struct forwarder *forwarder, const struct port *port, int listen_fd)
{
    int fd = accept4(listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        poll(NULL, 0, BUSY_MS); /* descriptors may be short */
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct connection *connection = xmalloc(sizeof(*connection));
    *connection = (struct connection){.client = client_copy(forwarder->client),
                                      .port = port,
                                      .token = xstrdup(port->token),
                                      .fd = fd,
                                      .stop_fd = forwarder->stop_fd};
    client_set_wake_fd(connection->client, forwarder->stop_fd);

    sigset_t before = block_signals();
    int failure = pthread_create(&connection->thread, NULL, serve_connection, connection);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) {
        print_notice("port %d: cannot start a thread for a connection", port->remote);
        connection_free(connection);
    } else {
        forwarder->connections[forwarder->connection_count++] = connection;
    }
}

/* Returns the socket. A *port of 0 is set to the one that was picked. */
static int listen_at(const char *ip, int *port, struct error *err)
{
    char service[NI_MAXSERV];
    text_format(service, sizeof(service), "%d", *port);
    struct addrinfo *found, hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    if (getaddrinfo(ip, service, &hints, &found) != 0)
        return error_set(err, ERR_INVALID, "--address: '%s' is not an IP address", ip);
    struct sockaddr_storage address = {0};
    socklen_t length = found->ai_addrlen;
    memcpy(&address, found->ai_addr, length);
    freeaddrinfo(found);

    struct sockaddr *any = (struct sockaddr *)&address;
    AUTO_CLOSE int fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, any, length) < 0 || listen(fd, SOMAXCONN) < 0 || getsockname(fd, any, &length) < 0)
        return error_errno(err, errno, "listen on port %d of %s (LOCAL:PORT picks another)", *port,
                           ip);
    uint64_t picked;
    if (getnameinfo(any, length, NULL, 0, service, sizeof(service), NI_NUMERICSERV) == 0 &&
        text_to_u64(service, UINT16_MAX, &picked))
        *port = (int)picked;
    return take_fd(&fd);
}

static int add_port(struct forwarder *forwarder, const char *word, const char *ip,
                    struct error *err)
{
    if (forwarder->port_count == PORTS_MAX)
        return error_set(err, ERR_INVALID, "one command forwards at most %d ports", PORTS_MAX);
    struct port port = {.listen_fds = {-1, -1}};
    if (port_parse_pair(word, &port.local, &port.remote, err) < 0 ||
        (port.listen_fds[0] = listen_at(ip ?: "127.0.0.1", &port.local, err)) < 0)
        return error_failure(err->code);
    /* `localhost` may mean either, and a machine may lack IPv6. */
    if (!ip)
        port.listen_fds[1] = listen_at("::1", &port.local, err);
    forwarder->ports[forwarder->port_count++] = port;
    return 0;
}

static int take_token(struct port *port, const json_t *session, struct error *err)
{
    const char *token = reply_token(json_object_get(session, "attach"), "token");
    if (!token)
        return error_set(err, ERR_PROTOCOL, "the server's reply has no attach token");
    free(port->token);
    port->token = xstrdup(token);
    port->renew_unix_ms = clock_unix_ms() + RENEW_MS;
    return 0;
}

static int open_session(struct client *client, const char *sandbox, struct port *port,
                        struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/port-sessions", sandbox);
    AUTO_JSON json_t *body = json_pack("{s:i, s:s}", "port", port->remote, "protocol", "tcp");
    AUTO_JSON json_t *session = NULL;
    if (client_call(client, "POST", path, body, &session, err) < 0)
        return error_failure(err->code);
    const char *id = reply_token(session, "id");
    const char *url = reply_text(json_object_get(session, "attach"), "url");
    const char *endpoint = strrchr(url, '/');
    if (!id || !endpoint)
        return error_set(err, ERR_PROTOCOL, "the server's reply names no session");
    port->session_path = xasprintf("%s/sessions/%s", sandbox, id);
    port->url = xasprintf("%.*s/attach", (int)(endpoint - url), url);
    return take_token(port, session, err);
}

/* A server that is away is tried again later. */
static int renew_tokens(struct forwarder *forwarder, struct error *err)
{
    for (size_t i = 0; i < forwarder->port_count; i++) {
        struct port *port = &forwarder->ports[i];
        if (clock_unix_ms() < port->renew_unix_ms)
            continue;
        AUTO_FREE char *path = xasprintf("%s:renew", port->session_path);
        AUTO_JSON json_t *session = NULL;
        int result = client_call(forwarder->client, "POST", path, NULL, &session, err)
                         ?: take_token(port, session, err);
        if (result < 0 && !error_is_transient(result) && result != ERR_LIMIT)
            return error_wrap(err, "port %d", port->remote);
        if (result < 0)
            port->renew_unix_ms = clock_unix_ms() + TICK_MS;
    }
    return 0;
}

static int accept_until_interrupted(struct forwarder *forwarder, struct error *err)
{
    while (!signals_last()) {
        reap(forwarder, false);
        bool has_room = forwarder->connection_count < CONNECTIONS_MAX;
        struct pollfd fds[2 * PORTS_MAX];
        size_t count = has_room ? 2 * forwarder->port_count : 0;
        for (size_t i = 0; i < count; i++)
            fds[i] = (struct pollfd){forwarder->ports[i / 2].listen_fds[i % 2], POLLIN, 0};
        poll_unless_signaled(fds, count, has_room ? TICK_MS : BUSY_MS);
        if (renew_tokens(forwarder, err) < 0)
            return error_failure(err->code);
        for (size_t i = 0; i < count && forwarder->connection_count < CONNECTIONS_MAX; i++)
            if (fds[i].revents)
                accept_connection(forwarder, &forwarder->ports[i / 2], fds[i].fd);
    }
    return 128 + signals_last();
}

static void forwarder_free(struct forwarder *forwarder)
{
    eventfd_write(forwarder->stop_fd, 1);
    reap(forwarder, true);
    close_fd(&forwarder->stop_fd);
    for (size_t i = 0; i < forwarder->port_count; i++) {
        struct port *port = &forwarder->ports[i];
        close_fd(&port->listen_fds[0]);
        close_fd(&port->listen_fds[1]);
        struct error ignored; /* its token runs out anyway */
        if (port->session_path)
            client_call(forwarder->client, "DELETE", port->session_path, NULL, NULL, &ignored);
        free(port->session_path);
        free(port->url);
        free(port->token);
    }
}

int verb_forward(struct client *client, const struct args *args, struct error *err)
{
    const char *ip = args_get(args, OPTION_FORWARD_ADDRESS);
    AUTO(forwarder_free)
    struct forwarder forwarder = {.client = client, .stop_fd = eventfd(0, EFD_CLOEXEC)};
    if (forwarder.stop_fd < 0)
        return error_errno(err, errno, "make an eventfd");
    for (size_t i = 1; i < args->operands.count; i++)
        if (add_port(&forwarder, args->operands.items[i], ip, err) < 0)
            return error_failure(err->code);

    AUTO_FREE char *sandbox = sandbox_path(client, args->operands.items[0], "", err);
    if (!sandbox || signals_catch(client, err) < 0)
        return error_failure(err->code);
    for (size_t i = 0; i < forwarder.port_count; i++)
        if (open_session(client, sandbox, &forwarder.ports[i], err) < 0)
            return error_failure(err->code);
    client_set_retry(client, 0);
    bool is_v6 = ip && strchr(ip, ':');
    for (size_t i = 0; i < forwarder.port_count; i++)
        printf("%s%s%s:%d -> %d\n", is_v6 ? "[" : "", ip ?: "127.0.0.1", is_v6 ? "]" : "",
               forwarder.ports[i].local, forwarder.ports[i].remote);
    fflush(stdout);
    return accept_until_interrupted(&forwarder, err);
}
