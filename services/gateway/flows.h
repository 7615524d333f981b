/* A sandbox's flows, TCP and UDP: their limits, and their end when the rules change. flow.h is the
 * view from inside one. */
#pragma once

#include "binding.h"
#include "flow.h"

#include <netinet/in.h>

struct flow_state {
    struct binding *binding;
    struct flow *flow;
    enum transport transport;
    struct coro *coro; /* set by the coroutine that serves it, before it checks anything */
    LIST_ENTRY(flow_state) link;

    /* What it has been allowed, to be decided again under new rules. */
    struct permit *permits;
    size_t permit_count;
    bool has_unlisted_permits;
    char dialled_name[NAME_SIZE]; /* empty if it dialled its address, or nothing yet */

    bool dialled, denied, revoked;
    size_t reserved_bytes;
};

/* Fills in a flow to where the guest has sent a packet. It counts only from flows_admit() on. */
void flows_describe(struct binding *binding, enum transport transport,
                    const struct sockaddr_in *destination, struct flow *flow,
                    struct flow_state *state);
/* False, after reporting it, if the sandbox or the node has too many. */
bool flows_admit(struct flow *flow);
void flows_remove(struct flow *flow);

/* Whether the node has room for another coroutine, for a sandbox that has this many of the kind. */
bool flows_have_room(size_t own_count);
/* Starts a coroutine that counts against that room. */
void flows_spawn(struct binding *binding, void (*entry)(void *arg), void *arg);

/* Reports a verdict on the flow's own destination. */
void flows_report_verdict(struct flow *flow, const struct verdict *verdict);
/* Closes a socket; with a reset if it is to deliver nothing more. */
void flows_close(int *fd, bool abort);

/* Ends the flows that the binding's rules now deny, and waits until they have. Yields. */
void flows_revoke(struct binding *binding);
