#include "server.h"

#include "calls.h"

#include "guest/frame.h"
#include "guest/link.h"
#include "loop/io.h"

#include <errno.h>
#include <unistd.h>

#define REQUEST_TIMEOUT_MS 30000

struct server {
    uint64_t epoch;
    LIST_HEAD(, connection) admitted;
    struct group coroutines;
};

struct connection {
    struct server *server;
    int fd;
    struct coro *coro;
    LIST_ENTRY(connection) link;
};

static int admit(struct server *server, const Guest__Request *request, struct error *err)
{
    if (request->version < 1 || request->version > GUEST_PROTOCOL_VERSION)
        return error_set(err, ERR_UNSUPPORTED,
                         "the agent speaks protocol versions up to %d, not %u",
                         GUEST_PROTOCOL_VERSION, request->version);
    if (request->epoch < server->epoch)
        return error_set(err, ERR_STALE, "the sandbox has been restored since");

    if (request->epoch > server->epoch) {
        server->epoch = request->epoch;
        struct connection *older;
        LIST_FOREACH(older, &server->admitted, link) {
            /* Their peers are gone: reset them, rather than go on offering what is unsent. */
            setsockopt(older->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                       sizeof(struct linger));
            coro_cancel(older->coro);
        }
    }
    return 0;
}

/* The host opens connections ahead of its calls. One from before a restore has no host any more. */
static void await_request(int fd, const struct server *server)
{
    char first;
    if (recv(fd, &first, 1, MSG_PEEK) >= 0 || errno != EAGAIN)
        return;
    for (uint64_t epoch = server->epoch; server->epoch == epoch;)
        if (coro_wait_fd(fd, WAIT_READ, deadline_in(REQUEST_TIMEOUT_MS)) != ERR_TIMEOUT)
            return;
}

static void serve(void *arg)
{
    AUTO_FREE struct connection *connection = arg;
    AUTO_CLOSE int fd = connection->fd;
    AUTO_MESSAGE Guest__Request *request = NULL;
    struct error err;
    await_request(fd, connection->server);
    if (frame_read(fd, &guest__request__descriptor, &request, deadline_in(REQUEST_TIMEOUT_MS),
                   &err) < 0 ||
        admit(connection->server, request, &err) < 0) {
        if (err.code != ERR_CLOSED && err.code != ERR_CANCELED)
            call_refuse(fd, &err);
        return;
    }

    connection->coro = coro_self();
    LIST_INSERT_HEAD(&connection->server->admitted, connection, link);
    call_answer(fd, request);
    LIST_REMOVE(connection, link);
}

int server_run(int listen_fd, struct error *err)
{
    struct server server = {0};
    int fd;
    while ((fd = io_accept(listen_fd, err)) >= 0) {
        struct connection *connection = xmalloc(sizeof(*connection));
        *connection = (struct connection){.server = &server, .fd = fd};
        group_spawn(&server.coroutines, serve, connection);
    }
    group_stop(&server.coroutines);
    return fd;
}
