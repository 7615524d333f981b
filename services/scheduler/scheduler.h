/* What the parts of the scheduler share. */
#pragma once

#include "base/id.h"
#include "db/db.h"
#include "queue/queue.h"
#include "rpc/rpc.h"

struct scheduler {
    struct db *db;
    struct queue *queue;
    struct rpc_channel *vm_manager, *store;
    /* The node's id once it has answered and its templates are known; empty while it is away. */
    char node_id[UUID_SIZE];
};

extern struct scheduler scheduler;
