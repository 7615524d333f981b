/* Brings PostgreSQL and the node back into agreement, and drops old rows. Every call yields. */
#pragma once

#include "base/error.h"
#include "node.pb-c.h"

/* Marks as failed the sandboxes whose VMs the node reports as ended. */
int repair_failures(const Node__Status *status, struct error *err);

/* Marks as failed the running and paused sandboxes whose VMs the node lacks or has seen end, and
 * ends the VMs that should not be there. */
int repair_node(const char *node_id, struct error *err);

int repair_drop_old_rows(struct error *err);
