/* What all of vm-manager shares: its peers, its helper, and the VMM in use. */
#pragma once

#include "drivers/vmm.h"
#include "host.h"
#include "privsep/privsep.h"
#include "rpc/rpc.h"

/* For a call to the store or the gateway, or a VMM that is running. */
#define PEER_TIMEOUT_MS 30000

struct node {
    char id[UUID_SIZE];
    char boot_id[UUID_SIZE]; /* of this process */
    int state_fd;
    struct privsep *helper;
    struct rpc_channel *store, *gateway;

    struct host host;
    const struct vmm_driver *driver; /* for new VMs; NULL until it has been chosen */
    struct helper_version vmm_version;

    /* Rises with each change that the scheduler should hear of. */
    uint64_t revision;
    struct waitq changed;
};

extern struct node node;

/* Reads the node's id from the state directory, or gives it one. */
int node_load_id(struct error *err);

/* That of its certificate, if it has one. */
const char *node_name(void);

void node_changed(void);

/* The most guest memory that may be promised. */
uint64_t node_memory_limit_mib(void);

/* Waits until node.driver is set. */
int node_wait_for_runtime(struct error *err);
