/* Asks guests what they have used. */
#pragma once

#include "db/db.h"
#include "node.pb-c.h"

/* `stats` has a `usage`. It may yield. */
typedef void (*sample_fn)(const char *sandbox_id, const Node__Stats *stats);

/* Asks the sandboxes of all the rows at once, which have the columns `id` and `node_id`. Those that
 * do not answer in time are left out. Accepts NULL. Yields. */
void samples_take(const PGresult *rows, int64_t timeout_ms, sample_fn record);
