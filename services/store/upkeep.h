/* What the store does off the path of requests: it makes deleted space count as free, removes boot
 * sets that have fallen out of use, gives free memory back, and keeps the gauges fresh. */
#pragma once

#include "pool.h"

struct upkeep;

struct upkeep *upkeep_start(const struct pool *pool);
/* Yields. */
void upkeep_stop(struct upkeep *upkeep);

/* Asks for a round soon. Many calls share one. */
void upkeep_request(struct upkeep *upkeep, bool after_delete);
