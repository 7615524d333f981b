/* Which node a sandbox is launched on. Every call yields.
 *
 * A sandbox with no VM is placed anew for each launch. The node is committed to its row before it
 * is called, and every later attempt goes to that node too, until it refuses or the row names none.
 * So no two nodes are ever asked for the same VM at once. */
#pragma once

#include "operation.h"

/* Sets the operation's node_id, and the sandbox's. Fails with ERR_UNAVAILABLE while no node can
 * take it, and with ERR_PRECONDITION if none has the CPU and runtime that its memory needs. One
 * whose template has no digest may be left with no node. */
int placement_ensure(struct operation *operation, struct error *err);

/* After the node has refused a Create: returns whether the sandbox now has another node to try. If
 * not, the refusal stands, unless the move could not be recorded: *refusal then says that. */
bool placement_try_another(struct operation *operation, struct error *refusal);

struct placement_need {
    const char *digest; /* NULL if no template is needed */
    uint32_t vcpus, memory_mib, disk_mib;
    /* The node that a VM is to leave. It is not chosen, and its runtime and CPU are needed. */
    const char *leaves_node;
    const char *avoid_node; /* or NULL */
    const char *home_node;  /* chosen if it takes work and has room; or NULL */
    /* Without this, a node that looks full is given if there is no other. */
    bool needs_room;
};

/* Chooses, and records nothing. Fails like placement_ensure(), or with ERR_CAPACITY. */
int placement_choose(const struct placement_need *need, char ret_node_id[UUID_SIZE],
                     struct error *err);
