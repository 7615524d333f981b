/* A slot that is being served: whose it is, what it may reach, and what it has under way. All its
 * coroutines end before it is freed. */
#pragma once

#include "dns/lookups.h"
#include "dns/names.h"
#include "events.h"
#include "proxy/tickets.h"
#include "requests.h"

#include "gateway.pb-c.h"
#include "loop/loop.h"
#include "policy/policy.h"

struct binding {
    /* Replaced by an update, so nothing that points into it may be kept across a wait. */
    struct policy *policy;
    struct names *names;
    struct lookups lookups;
    struct tickets tickets;
    struct event_source events;

    int sockets[SLOT_SOCKET_KINDS];
    struct group coroutines;

    LIST_HEAD(, flow_state) flows;
    size_t revoked_count; /* of flows that have been canceled, and have yet to end */
    struct waitq flow_ended;
    size_t query_count;
    size_t reserved_bytes;
    int64_t itemized_rested_us; /* when that allowance will be whole again */
    Gateway__Traffic traffic;
};
