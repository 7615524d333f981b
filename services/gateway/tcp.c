#include "tcp.h"

#include "dns/message.h"
#include "dns/server.h"
#include "flows.h"
#include "proxy/proxy.h"

#include "loop/io.h"

#include <linux/tcp.h>

#define DRAIN_LOOK_MAX_MS 1000

struct connection {
    struct flow flow;
    struct flow_state state;
};

static bool has_unsent_bytes(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    struct sockaddr_in peer;
    /* A FIN counts as one. A connection that was reset keeps its count, but has no peer. */
    return info.tcpi_notsent_bytes > 1 &&
           getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) == 0;
}

/* What a closed socket still holds would escape both the limit on flows and a change of rules.
 * After shutdown() the kernel has no event for this. */
static void drain(int fd)
{
    for (int64_t pause_ms = 1; has_unsent_bytes(fd) && coro_sleep(pause_ms) == 0;)
        pause_ms = MIN(pause_ms * 2, DRAIN_LOOK_MAX_MS);
}

static void serve_connection(void *arg)
{
    AUTO_FREE struct connection *connection = arg;
    struct flow *flow = &connection->flow;
    connection->state.coro = coro_self();
    if (flow->port == DNS_PORT)
        dns_serve_stream(flow);
    else
        proxy_serve(flow);
    drain(flow->fd);
    /* A stream that was cut short must not look as if it had ended. */
    flows_close(&flow->fd, coro_is_canceled());
    flows_remove(flow);
}

static void take_connection(struct binding *binding, int fd)
{
    AUTO_FREE struct connection *connection = xmalloc(sizeof(*connection));
    struct sockaddr_in destination = {0};
    getsockname(fd, (struct sockaddr *)&destination, &(socklen_t){sizeof(destination)});
    flows_describe(binding, TRANSPORT_TCP, &destination, &connection->flow, &connection->state);
    binding->traffic.tcp_total++;
    if (!flows_admit(&connection->flow)) {
        flows_close(&fd, true);
        return;
    }
    connection->flow.fd = fd;
    flows_spawn(binding, serve_connection, take(&connection));
}

void tcp_serve(void *binding)
{
    int listener = ((struct binding *)binding)->sockets[SLOT_SOCKET_TCP];
    struct error err;
    for (int fd; (fd = io_accept(listener, &err)) >= 0;)
        take_connection(binding, fd);
}
