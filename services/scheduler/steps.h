/* What each verb asks of the node. A step can be repeated, and yields. */
#pragma once

#include "operation.h"

int step_run(struct operation *operation, struct error *err);

/* Ends whatever the node has of the sandbox. */
int step_delete_on_node(const char *sandbox_id, uint64_t generation, struct error *err);
