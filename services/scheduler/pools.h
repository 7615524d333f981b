/* Warm pools: from the rows of warm_pools to the nodes, and their counts back. */
#pragma once

#include "db/db.h"
#include "node.pb-c.h"

/* Starts the chore that passes on each change. */
void pools_start(void);
/* After chores_stop(). */
void pools_stop(void);

/* Tells the nodes all their pools, changed or not. Yields. */
int pools_sync(struct error *err);

/* The `defaults` that SQL's size_for() takes. The caller frees it. */
char *pools_default_size(void);
/* From the columns digest, vcpus, memory_mib and disk_mib, which it borrows. */
Common__Shape pools_shape_at(const PGresult *rows, int row);
