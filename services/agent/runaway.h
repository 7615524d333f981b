/* Ends fork bombs. */
#pragma once

#include "base/error.h"

/* Watches the workload, which may use memory_max_bytes. Starts a coroutine that runs for good. */
int runaway_watch(uint64_t memory_max_bytes, struct error *err);
