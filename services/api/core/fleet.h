/* The nodes as the scheduler has recorded them, and what an operator asks of them. */
#pragma once

#include "core/audit.h"
#include "rpc/rpc.h"

/* A JSON array, by id: of the one with `id`, or of a range. A list leaves out those that have been
 * lost for over a day. */
int fleet_list(const char *id, struct range range, json_t **ret, struct error *err);

/* Sets a node's scheduling_status, and records the action. `mode` is a drain's, and else NULL. */
int fleet_set_status(const struct actor *actor, const char *action, const char *id,
                     const char *status, const char *mode, struct error *err);

/* A channel to the Images service of any node, which the caller closes. */
int fleet_open_store(struct rpc_channel **ret, struct error *err);
