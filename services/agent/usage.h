/* What the workload uses, by its cgroup and the root filesystem. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* Fills every field. Does not yield. */
int usage_read(Guest__Usage *usage, struct error *err);

/* If the command in this cgroup has failed, notes in its exit what it has run out of. */
void usage_explain_exit(uint64_t cgroup, Guest__Exit *exit);
