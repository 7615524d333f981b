/* Follows the one node of a scheduler that has no address: its status goes into PostgreSQL, and its
 * store's templates become releases. */
#pragma once

#include "base/error.h"

/* Runs until canceled. */
int node_link_run(struct error *err);
