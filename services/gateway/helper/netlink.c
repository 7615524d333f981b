#include "helper/netlink.h"

#include "base/mem.h"

#include <assert.h>
#include <errno.h>

static size_t batch_length(const struct netlink_batch *batch)
{
    if (!batch->last)
        return 0;
    assert(batch->last->nlmsg_len <= NETLINK_MESSAGE_MAX_BYTES);
    return (size_t)((char *)mnl_nlmsg_get_payload_tail(batch->last) - batch->data);
}

char *netlink_next(struct netlink_batch *batch)
{
    size_t length = batch_length(batch);
    assert(length + NETLINK_MESSAGE_MAX_BYTES <= sizeof(batch->data));
    batch->last = (struct nlmsghdr *)(batch->data + length);
    return batch->data + length;
}

/* Numbers the messages from 1, and returns how many want an answer. */
static size_t number_messages(struct netlink_batch *batch)
{
    size_t answers = 0;
    uint32_t sequence = 0;
    int left = (int)batch_length(batch);
    for (struct nlmsghdr *message = (struct nlmsghdr *)batch->data; mnl_nlmsg_ok(message, left);
         message = mnl_nlmsg_next(message, &left)) {
        message->nlmsg_seq = ++sequence;
        answers += (message->nlmsg_flags & NLM_F_ACK) != 0;
    }
    return answers;
}

static void close_socket(struct mnl_socket **netlink)
{
    if (*netlink)
        mnl_socket_close(*netlink);
}

int netlink_send(struct netlink_batch *batch, int bus, struct error *err)
{
    /* The kernel has queued every answer by the time that sending returns, so a missing one is an
     * error to report and not something to wait for. */
    AUTO(close_socket)
    struct mnl_socket *netlink = mnl_socket_open2(bus, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (!netlink || mnl_socket_bind(netlink, 0, MNL_SOCKET_AUTOPID) < 0)
        return error_errno(err, errno, "open a netlink socket");

    size_t answers = number_messages(batch);
    if (mnl_socket_sendto(netlink, batch->data, batch_length(batch)) < 0)
        return error_errno(err, errno, "send netlink requests");

    for (; answers > 0; answers--) {
        /* A refusal quotes its request. */
        _Alignas(struct nlmsghdr) char reply[2 * NETLINK_MESSAGE_MAX_BYTES];
        ssize_t length = mnl_socket_recvfrom(netlink, reply, sizeof(reply));
        if (length < 0)
            return error_errno(err, errno, "read a netlink answer");
        if (mnl_cb_run(reply, (size_t)length, 0, 0, NULL, NULL) < 0)
            return error_errno(err, errno, "netlink request %u",
                               ((struct nlmsghdr *)reply)->nlmsg_seq);
    }
    return 0;
}
