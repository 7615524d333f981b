/* Brings PostgreSQL and a node back into agreement, and drops old rows. Every call yields. */
#pragma once

#include "base/error.h"
#include "nodes.h"

/* Marks as failed the sandboxes whose VMs the node reports as ended. */
int repair_failures(struct link *link, const Node__Status *status, struct error *err);

/* Marks as failed the running and paused sandboxes whose VMs the node lacks or has seen end, and
 * ends the VMs that should not be there. */
int repair_node(struct link *link, const char *node_id, struct error *err);

int repair_drop_old_rows(struct error *err);
