/* One TCP connection from a guest, served by a coroutine of its own.
 *
 * A flow remembers what it has been allowed. When new rules deny that, or the slot is released, its
 * coroutine is canceled. */
#pragma once

#include "policy/policy.h"

struct flow {
    int fd; /* the guest's end, non-blocking */
    /* Where the guest connected to: the name that a synthetic address stands for, or else "" and a
     * real address. */
    char name[NAME_SIZE];
    struct ip address;
    uint16_t port;

    struct flow_state *state; /* private */
};

/* Decides on the flow's own destination if `name` is NULL, and else on a canonical name that the
 * guest has claimed in it. Records no event, and does not yield. */
void flow_check(struct flow *flow, const char *name, struct verdict *ret);
/* Narrows a verdict of flow_check() that is `by_path` to a request for this normal path. */
void flow_check_path(struct flow *flow, const char *name, const char *path,
                     struct verdict *verdict);

/* Connects to what flow_check() has allowed for `name`: that name as the gateway resolves it, or
 * the flow's address if that is what was allowed. Each address is checked just before it is
 * dialled; if none may be, it fails with ERR_FORBIDDEN and *refusal says why. Returns a
 * non-blocking socket, to be closed with flow_hang_up(). Yields. */
int flow_dial(struct flow *flow, const char *name, struct verdict *refusal, struct error *err);
void flow_hang_up(struct flow *flow, int *fd);
/* The sandbox's, if flow_dial() has dialled this very name; else NULL. A server that the guest
 * chose must show a certificate for the name, even if it shares the keys of another's tickets. */
struct tickets *flow_tickets(const struct flow *flow, const char *name);

/* As Event in protos/broker.proto. Text may be NULL, or anything that the guest sent. */
struct flow_event {
    const char *protocol, *host, *method, *path;
    bool allowed;
    const char *rule, *reason, *message;
};

/* None of these yields. */
void flow_report(struct flow *flow, const struct flow_event *event);
/* Adds bytes that the guest has sent and received. */
void flow_count(struct flow *flow, size_t sent, size_t received);
/* Takes from the sandbox's budget of buffer memory; false, taking nothing, if that is spent. */
bool flow_reserve(struct flow *flow, size_t bytes);
void flow_unreserve(struct flow *flow, size_t bytes);
/* Counts a certificate that is to be signed for the sandbox, or fails with ERR_LIMIT. */
int flow_admit_certificate(struct flow *flow, struct error *err);

/* For requests that get secrets. None of these yields. */
const char *flow_sandbox_id(const struct flow *flow);
/* Those of the present policy, or NULL. Share them to keep them across a wait. */
struct credentials *flow_credentials(const struct flow *flow);
/* Counts a refusal that is to have an audit row of its own; false if the sandbox has too many. */
bool flow_itemize_refusal(struct flow *flow);
/* Cancels the flow's coroutine, and records an event. May be repeated. */
void flow_revoke(struct flow *flow, const char *name, const char *rule, const char *reason,
                 const char *message);
