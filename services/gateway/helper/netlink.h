/* A batch of netlink requests, sent at once to the kernel in the current network namespace. */
#pragma once

#include "base/error.h"

#include <libmnl/libmnl.h>

#define NETLINK_MESSAGE_MAX_BYTES 2048

/* Zeroed is empty. */
struct netlink_batch {
    _Alignas(struct nlmsghdr) char data[8 * NETLINK_MESSAGE_MAX_BYTES];
    struct nlmsghdr *last;
};

/* Room for the next message, which must be complete before this is called again. */
char *netlink_next(struct netlink_batch *batch);

/* Waits for an answer to each message that has NLM_F_ACK, and fails with the first refusal. */
int netlink_send(struct netlink_batch *batch, int bus, struct error *err);
