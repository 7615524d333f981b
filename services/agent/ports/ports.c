/* Bytes are spliced through a pipe for each direction, so the agent never copies them. A
 * direction that carries much is widened: it gets large buffers, and is woken for batches. */
#include "ports/ports.h"

#include "guest/frame.h"
#include "guest/link.h"
#include "loop/io.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define CONNECT_TIMEOUT_MS 10000
#define REPLY_TIMEOUT_MS 30000
#define FLUSH_STEP_MS 10
#define CHECK_S 5
#define WIDE_BYTES ((int)MIB(1))
#define WIDE_MAX 8 /* which bounds the guest's memory in their buffers */
#define BATCH_BYTES ((int)KIB(256))
#define BATCH_WAIT_MS 4
#define FLOWING_BYTES ((ssize_t)KIB(16))

struct direction {
    int from, to;
    int link_fd;
    int pipe_out, pipe_in;
    struct coro *other; /* which a failure cancels */
    bool ended;         /* in good order */
    size_t moved_bytes;
    bool is_wide, is_batching;
};

static size_t connection_count, wide_count;

static void set_option(int fd, int name, int value)
{
    setsockopt(fd, SOL_SOCKET, name, &value, sizeof(value));
}

static int connect_to(const char *ip, uint16_t port, struct error *err)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    bool is_v6 = inet_pton(AF_INET6, ip, &v6.sin6_addr) == 1;
    inet_pton(AF_INET, ip, &v4.sin_addr);

    AUTO_CLOSE int fd =
        socket(is_v6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return error_errno(err, errno, "open a socket");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    int r =
        io_connect_socket(fd, is_v6 ? (struct sockaddr *)&v6 : (struct sockaddr *)&v4,
                          is_v6 ? sizeof(v6) : sizeof(v4), deadline_in(CONNECT_TIMEOUT_MS), err);
    return r < 0 ? r : take_fd(&fd);
}

/* Fails with ERR_UNAVAILABLE if nothing listens. */
static int connect_to_server(uint16_t port, bool skips_loopback, struct error *err)
{
    static const char *const addresses[] = {"127.0.0.1", "::1", LINK_DATA_GUEST_IP};
    for (size_t i = skips_loopback ? ARRAY_LEN(addresses) - 1 : 0; i < ARRAY_LEN(addresses); i++) {
        int fd = connect_to(addresses[i], port, err);
        if (fd >= 0 || fd == ERR_CANCELED || fd == ERR_TIMEOUT || fd == ERR_CAPACITY)
            return fd;
    }
    return error_set(err, ERR_UNAVAILABLE, "nothing listens");
}

static int send_outcome(int link_fd, Guest__PortOutcome outcome, struct error *err)
{
    Guest__PortReply port = GUEST__PORT_REPLY__INIT;
    port.outcome = outcome;
    port.can_skip_loopback = true;
    Guest__Reply reply = GUEST__REPLY__INIT;
    reply.result_case = GUEST__REPLY__RESULT_PORT;
    reply.port = &port;
    return frame_write(link_fd, &reply, deadline_in(REPLY_TIMEOUT_MS), err);
}

/* A host that goes resets the link, which only a reader of it is told. The others look now and
 * then. */
static bool is_lost(int link_fd)
{
    struct tcp_info info;
    socklen_t length = sizeof(info);
    return getsockopt(link_fd, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 &&
           info.tcpi_state == TCP_CLOSE;
}

static bool wait_for(const struct direction *direction, int fd, int events, bool link_is_read)
{
    int r;
    do
        r = coro_wait_fd(fd, events, link_is_read ? NO_DEADLINE : deadline_in(CHECK_S * 1000L));
    while (r == ERR_TIMEOUT && !is_lost(direction->link_fd));
    return r == 0;
}

static bool drain_pipe(const struct direction *direction, ssize_t held)
{
    while (held > 0) {
        ssize_t sent =
            splice(direction->pipe_out, NULL, direction->to, NULL, (size_t)held, SPLICE_F_NONBLOCK);
        if (sent > 0)
            held -= sent;
        else if (sent == 0 || errno != EAGAIN ||
                 !wait_for(direction, direction->to, WAIT_WRITE, false))
            return false;
    }
    return true;
}

static void adapt(struct direction *direction, ssize_t moved_bytes)
{
    direction->moved_bytes += (size_t)moved_bytes;
    if (!direction->is_wide && direction->moved_bytes >= WIDE_BYTES && wide_count < WIDE_MAX) {
        direction->is_wide = true;
        wide_count++;
        fcntl(direction->pipe_in, F_SETPIPE_SZ, WIDE_BYTES);
        set_option(direction->from, SO_RCVBUFFORCE, WIDE_BYTES);
        set_option(direction->to, SO_SNDBUFFORCE, WIDE_BYTES);
    }
    bool is_batching = direction->is_wide && moved_bytes >= FLOWING_BYTES;
    if (is_batching != direction->is_batching)
        set_option(direction->from, SO_RCVLOWAT, is_batching ? BATCH_BYTES : 1);
    direction->is_batching = is_batching;
}

/* A splice takes what there is, even if the batch has not filled. */
static bool wait_for_input(const struct direction *direction)
{
    if (direction->is_batching)
        return coro_wait_fd(direction->from, WAIT_READ, deadline_in(BATCH_WAIT_MS)) != ERR_CANCELED;
    return wait_for(direction, direction->from, WAIT_READ, direction->from == direction->link_fd);
}

/* Waiting before each read gives other calls their turn. Returns whether the end was orderly. */
static bool pump(struct direction *direction)
{
    while (wait_for_input(direction)) {
        ssize_t held =
            splice(direction->from, NULL, direction->pipe_in, NULL, WIDE_BYTES, SPLICE_F_NONBLOCK);
        if (held == 0) {
            shutdown(direction->to, SHUT_WR);
            return true;
        }
        if (held < 0 ? errno != EAGAIN : !drain_pipe(direction, held))
            return false;
        adapt(direction, MAX(held, 0));
    }
    return false;
}

static void close_pipe(int (*fds)[2])
{
    close_fd(&(*fds)[0]);
    close_fd(&(*fds)[1]);
}

/* A server that has stopped reading may have answered first, so only a lost host is fatal here.
 * What the host still sends is dropped, since closing over it would reset the answer away. */
static void pump_inbound(void *arg)
{
    struct direction *inbound = arg;
    inbound->ended = pump(inbound);
    while (!inbound->ended && !is_lost(inbound->link_fd) &&
           coro_wait_fd(inbound->link_fd, WAIT_READ, NO_DEADLINE) == 0) {
        char dropped[KIB(16)];
        ssize_t count = read(inbound->link_fd, dropped, sizeof(dropped));
        if (count < 0 && errno != EAGAIN)
            break;
        inbound->ended = count == 0;
    }
    if (!inbound->ended)
        coro_cancel(inbound->other);
}

/* A reset drops what is unsent, which may be the server's last words. */
static void reset_both(int link_fd, int server_fd)
{
    int64_t deadline = deadline_in(CHECK_S * 1000L);
    int unsent;
    while (ioctl(link_fd, SIOCOUTQ, &unsent) == 0 && unsent > 0 && !is_lost(link_fd) &&
           clock_ms() < deadline && coro_sleep(FLUSH_STEP_MS) == 0)
        continue;
    struct linger reset = {.l_onoff = 1};
    setsockopt(link_fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    setsockopt(server_fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
}

static int relay(int link_fd, int server_fd, struct error *err)
{
    AUTO(close_pipe) int in[2] = {-1, -1};
    AUTO(close_pipe) int out[2] = {-1, -1};
    if (pipe2(in, O_NONBLOCK | O_CLOEXEC) < 0 || pipe2(out, O_NONBLOCK | O_CLOEXEC) < 0)
        return error_errno(err, errno, "make a pipe");
    if (send_outcome(link_fd, GUEST__PORT_OUTCOME__PORT_OUTCOME_CONNECTED, err) < 0)
        return err->code;

    struct direction inbound = {link_fd, server_fd, link_fd, in[0], in[1], .other = coro_self()};
    struct direction outbound = {server_fd, link_fd, link_fd, out[0], out[1], .other = NULL};
    struct group group = {0};
    group_spawn(&group, pump_inbound, &inbound);
    if (pump(&outbound))
        outbound.ended = group_wait(&group, NO_DEADLINE) == 0;
    group_stop(&group);
    wide_count -= (size_t)inbound.is_wide + (size_t)outbound.is_wide;
    if (!inbound.ended || !outbound.ended)
        reset_both(link_fd, server_fd);
    return 0;
}

int ports_answer(int fd, const Guest__PortCall *call, struct error *err)
{
    if (call->port < 1 || call->port > UINT16_MAX)
        return error_set(err, ERR_INVALID, "a port is a number from 1 to %d", UINT16_MAX);
    if (connection_count == PORT_CONNECTIONS_MAX)
        return error_set(err, ERR_LIMIT, "%d connections to its ports are open already",
                         PORT_CONNECTIONS_MAX);
    connection_count++;
    AUTO_CLOSE int server_fd = connect_to_server((uint16_t)call->port, call->skips_loopback, err);
    int r = server_fd < 0 ? server_fd : relay(fd, server_fd, err);
    connection_count--;
    if (server_fd == ERR_UNAVAILABLE)
        return send_outcome(fd, GUEST__PORT_OUTCOME__PORT_OUTCOME_REFUSED, err);
    if (server_fd == ERR_TIMEOUT)
        return send_outcome(fd, GUEST__PORT_OUTCOME__PORT_OUTCOME_TIMED_OUT, err);
    return r;
}
