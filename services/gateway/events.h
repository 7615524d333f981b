/* Decisions on their way to the broker. They go in batches, in which equal ones are counted rather
 * than repeated. Traffic never waits for them: when a sandbox makes too many, or the broker is
 * away, they lose their paths first, and then all but their number. */
#pragma once

#include "flow.h"

#include "base/id.h"
#include "rpc/rpc.h"

/* One sandbox's. Zero all but the id. */
struct event_source {
    char sandbox_id[UUID_SIZE];
    uint64_t batch;
    size_t counts[2]; /* of its denials and its allowances in that batch */
};

void events_start(struct rpc_channel *broker);
/* Makes one last attempt to deliver. Yields. */
void events_stop(void);

/* Copies the event. Does not yield. */
void events_add(struct event_source *source, uint16_t port, const struct flow_event *event);
