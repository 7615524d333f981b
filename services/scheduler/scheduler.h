/* What the parts of the scheduler share. */
#pragma once

#include "base/id.h"
#include "db/db.h"
#include "queue/queue.h"
#include "rpc/rpc.h"

/* The node bounds its own steps, and its error says more than a timeout here would. */
#define NODE_TIMEOUT_MS 900000

struct scheduler {
    struct db *db;
    struct queue *queue;
    /* From transitions_passing_states(). */
    char *passing_states;
    /* Woken, and counted up, whenever an attempt at an operation ends here. */
    struct waitq operation_ended;
    uint64_t ended_count;
};

extern struct scheduler scheduler;

/* Runs a statement whose rows do not matter, and returns 0 or an error. Yields. */
static inline int execute(struct db *db, const char *sql, struct db_args args, struct error *err)
{
    int count = db_query(db, sql, args, NULL, err);
    return MIN(count, 0);
}
