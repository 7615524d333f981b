/* Collects unused chunks in the background: once after start-up, then after purges. It also
 * sweeps the object store of what a killed store has left half written. */
#pragma once

#include "store.h"

struct collector *collector_start(struct store *store);
/* Yields. */
void collector_stop(struct collector *collector);
/* Has a collection follow within SPACE_OBJECT_GC_INTERVAL_S. */
void collector_request(struct collector *collector);
