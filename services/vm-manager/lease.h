/* A node's registration, and its right to run guests: see protos/cluster.proto and helper/fence.h.
 * Without SPACE_SCHEDULER_ADDRESS a node always has that right. */
#pragma once

#include "node.pb-c.h"

#include "base/error.h"

/* Learns what is left of an earlier vm-manager's lease. It comes before VMs are adopted. Yields. */
int lease_load(struct error *err);
/* Starts the heartbeats. */
void lease_start(void);
/* The lease runs on, for the next vm-manager. Yields. */
void lease_stop(void);
/* At the very end. */
void lease_close(void);

/* Fails with ERR_UNAVAILABLE while the VMs are stopped. */
int lease_check(struct error *err);
/* Also fails for a request that was meant for another node, or for this one before it was lost. */
int lease_check_create(const Node__CreateRequest *request, struct error *err);
