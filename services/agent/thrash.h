/* Ends a workload's thrashing at its memory limit. */
#pragma once

#include "base/error.h"

/* Watches the cgroup in that directory, for good, at no cost while it is below its limit. */
int thrash_watch(const char *cgroup_dir, uint64_t memory_max_bytes, struct error *err);
