/* The way to a sandbox's agent: the vm-manager of its node. */
#pragma once

#include "rpc/rpc.h"

#define REASON_AGENT_OUTDATED "agent_outdated"

/* The channel to the vm-manager at a `route` of the table `nodes`. Start the call before yielding.
 * Does not yield. */
struct rpc_channel *node_channel(const char *route);
/* Closes those that were last asked for before a value of clock_ms(), and returns how many. Their
 * calls and streams go on. Does not yield. */
size_t node_close_channels(int64_t used_before);

/* Whether a failed call may succeed once the node is back. */
bool node_is_away(int code);

/* Whether the node has no running VM for a sandbox. It knows that before the database says why. */
bool node_is_ahead(const struct error *err);

/* Fills in the error for a call that the agent does not know, and returns ERR_PRECONDITION. */
int node_agent_outdated(struct error *err);

/* Makes the error of a failed call fit for a client, and returns its code. The guest may have
 * chosen all of it, so it cannot pass for one of ours. */
int node_error(struct error *err);
