/* The way to each node's services.
 *
 * With SPACE_SCHEDULER_ADDRESS nodes register, and the table `nodes` is read into memory every
 * second. Without it there is one node, at the addresses in the settings, and every id leads there:
 * also that of a node which it has replaced. */
#pragma once

#include "base/id.h"
#include "node.pb-c.h"
#include "rpc/rpc.h"

#define REASON_NODE_LOST "node_lost"

/* Read-only. Its channels stay open until link_release(). */
struct link {
    char node_id[UUID_SIZE]; /* for the one node, empty while it is away */
    struct rpc_channel *vm_manager, *store, *images;
    uint64_t epoch;
    bool is_heard; /* its heartbeats arrive, and it has been compared with the database */

    /* Private. */
    unsigned references;
    char *route;
    uint64_t seen_in;
};

void nodes_start(void);
/* After all that uses a link has ended. */
void nodes_close(void);

/* For the one node: its id once its templates are known, and NULL while it is away. */
void nodes_follow(const char *node_id);
/* Whether there is a node that works, and whose templates are known. */
bool nodes_are_ready(void);

/* Whether nodes register. */
bool nodes_are_many(void);

/* Fails with ERR_PRECONDITION, reason REASON_NODE_LOST, for a node that is lost or unknown, and
 * with ERR_UNAVAILABLE for a NULL id. Yields only for a node that is not in memory. */
int link_open(const char *node_id, struct link **ret, struct error *err);
/* That node if it is heard, and else any that is; `preferred_id` may be NULL. For what any store
 * can do. Fails with ERR_UNAVAILABLE. Does not yield. */
int link_open_any(const char *preferred_id, struct link **ret, struct error *err);
/* Sets *link to NULL, and accepts that. */
void link_release(struct link **link);

#define AUTO_LINK AUTO(link_release)

/* rpc_call() to a node's vm-manager. */
int node_call(const char *node_id, const char *method, const void *request, void *ret,
              int64_t deadline, struct error *err);

/* A report as JSON, with the names of the columns of `nodes`. The caller frees it. */
char *nodes_format_status(const Node__Status *status);
