/* The datagrams between one port of the guest and one destination are a flow, with a connected
 * socket of its own. So only that destination can answer, and only to that port. */
#include "udp.h"

#include "dns/message.h"
#include "dns/server.h"
#include "flows.h"
#include "packets.h"

#include <errno.h>
#include <string.h>

#define IDLE_MS 30000
#define BACKLOG_MAX_BYTES KIB(96)
#define DATAGRAMS_PER_TURN 32

struct association {
    struct flow flow; /* first, so that each leads to the other */
    struct flow_state state;
    struct ends ends;
    int remote_fd;
    struct buf backlog; /* until that is open: datagrams, each after its length */
    int64_t last_used;
};

/* Nothing yields while it holds a datagram. */
static uint8_t datagram[UDP_PAYLOAD_MAX_BYTES];

static void refuse(const struct association *association)
{
    packets_send_refusal(association->state.binding->sockets[SLOT_SOCKET_RAW], &association->ends);
}

static void forward(struct association *association, const void *data, size_t length)
{
    association->last_used = clock_ms();
    if (association->remote_fd >= 0) {
        flow_count(&association->flow, length, 0);
        if (send(association->remote_fd, data, length, 0) < 0 && errno == ECONNREFUSED)
            refuse(association);
    } else if (association->backlog.length + sizeof(length) + length <= BACKLOG_MAX_BYTES &&
               flow_reserve(&association->flow, sizeof(length) + length)) {
        buf_append(&association->backlog, &length, sizeof(length));
        buf_append(&association->backlog, data, length);
    }
}

static void forward_backlog(struct association *association)
{
    const struct buf *backlog = &association->backlog;
    for (size_t at = 0, length; at < backlog->length; at += sizeof(length) + length) {
        memcpy(&length, backlog->data + at, sizeof(length));
        forward(association, backlog->data + at + sizeof(length), length);
    }
    flow_unreserve(&association->flow, backlog->length);
    buf_free(&association->backlog);
}

static void relay_replies(struct association *association)
{
    int raw_fd = association->state.binding->sockets[SLOT_SOCKET_RAW];
    while (clock_ms() < association->last_used + IDLE_MS &&
           coro_wait_fd(association->remote_fd, WAIT_READ, association->last_used + IDLE_MS) !=
               ERR_CANCELED) {
        for (int i = 0; i < DATAGRAMS_PER_TURN && !coro_is_canceled(); i++) {
            ssize_t length = recv(association->remote_fd, datagram, sizeof(datagram), 0);
            if (length < 0 && errno == ECONNREFUSED)
                refuse(association);
            if (length < 0)
                break;
            association->last_used = clock_ms();
            flow_count(&association->flow, 0, (size_t)length);
            packets_send_udp(raw_fd, &association->ends, datagram, (size_t)length);
        }
    }
}

static void serve_association(void *arg)
{
    AUTO_FREE struct association *association = arg;
    struct flow *flow = &association->flow;
    association->state.coro = coro_self();

    struct verdict verdict;
    struct error err;
    flow_check(flow, NULL, &verdict);
    struct verdict refusal;
    int fd = flow_dial(flow, NULL, &refusal, &err);
    if (!coro_is_canceled())
        flows_report_verdict(flow, fd == ERR_FORBIDDEN ? &refusal : &verdict);
    if (fd >= 0 && !coro_is_canceled()) {
        association->remote_fd = fd;
        forward_backlog(association);
        relay_replies(association);
    } else {
        refuse(association);
    }
    close_fd(&fd);
    buf_free(&association->backlog);
    flows_remove(flow);
}

static bool same_end(const struct sockaddr_in *a, const struct sockaddr_in *b)
{
    return a->sin_port == b->sin_port && a->sin_addr.s_addr == b->sin_addr.s_addr;
}

static struct association *find(const struct binding *binding, const struct ends *ends)
{
    struct flow_state *state;
    LIST_FOREACH(state, &binding->flows, link) {
        if (state->transport != TRANSPORT_UDP || state->revoked)
            continue;
        struct association *association = (struct association *)state->flow;
        if (same_end(&association->ends.guest, &ends->guest) &&
            same_end(&association->ends.remote, &ends->remote))
            return association;
    }
    return NULL;
}

/* NULL if it is refused. */
static struct association *associate(struct binding *binding, const struct ends *ends)
{
    AUTO_FREE struct association *association = xmalloc(sizeof(*association));
    *association = (struct association){.ends = *ends, .remote_fd = -1};
    struct flow *flow = &association->flow;
    flows_describe(binding, TRANSPORT_UDP, &ends->remote, flow, &association->state);

    struct verdict verdict;
    policy_decide(binding->policy, flow->name[0] ? flow->name : NULL,
                  flow->name[0] ? NULL : &flow->address, TRANSPORT_UDP, flow->port, &verdict);
    if (!verdict.allowed)
        flows_report_verdict(flow, &verdict);
    if (!verdict.allowed || !flows_admit(flow)) {
        refuse(association);
        return NULL;
    }
    flows_spawn(binding, serve_association, association);
    return take(&association);
}

/* Returns the length of what is now in `datagram`, or -1. */
static ssize_t receive(int fd, struct ends *ends)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(ends->remote))];
    struct msghdr message = {.msg_name = &ends->guest,
                             .msg_namelen = sizeof(ends->guest),
                             .msg_iov = &(struct iovec){datagram, sizeof(datagram)},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    ssize_t length = recvmsg(fd, &message, 0);
    const struct cmsghdr *header = length < 0 ? NULL : CMSG_FIRSTHDR(&message);
    if (!header || header->cmsg_level != IPPROTO_IP || header->cmsg_type != IP_ORIGDSTADDR)
        return -1;
    memcpy(&ends->remote, CMSG_DATA(header), sizeof(ends->remote));
    return length;
}

static void dispatch(struct binding *binding, const struct ends *ends, size_t length)
{
    if (ntohs(ends->remote.sin_port) == DNS_PORT) {
        binding->traffic.sent_bytes += length;
        dns_serve_datagram(binding, ends, datagram, length);
        return;
    }
    struct association *association = find(binding, ends) ?: associate(binding, ends);
    if (association)
        forward(association, datagram, length);
}

void udp_serve(void *binding)
{
    int fd = ((struct binding *)binding)->sockets[SLOT_SOCKET_UDP];
    while (coro_wait_fd(fd, WAIT_READ, NO_DEADLINE) == 0) {
        struct ends ends;
        ssize_t length;
        for (int i = 0; i < DATAGRAMS_PER_TURN && (length = receive(fd, &ends)) >= 0; i++)
            dispatch(binding, &ends, (size_t)length);
    }
}
