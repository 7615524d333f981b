/* The options and verbs for nodes. */
#pragma once

#include "verbs/verb_fn.h"

#define NODES_OPTIONS(X)                                                       \
    X(DRAIN_FORCE, "force", 0, NULL, "suspend the sandboxes that cannot move") \
    X(DRAIN_DETACH, "detach", 'd', NULL, "start the drain, and do not wait")

/* nodes.c */
verb_fn verb_node_ls, verb_node_inspect, verb_node_cordon, verb_node_drain, verb_node_undrain,
    verb_node_terminate;
