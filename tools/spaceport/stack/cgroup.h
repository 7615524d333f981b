/* Finding and ending processes by their cgroup, which, unlike a pid on file, cannot come to mean
 * a stranger. A name is a path from the top of a hierarchy. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

#define CGROUP_ROOT "/sys/fs/cgroup"

/* Whether the host has cgroup v2 alone. */
bool cgroup_is_unified(void);

/* These work in one hierarchy: that of v2, or `pids` of v1. */

/* Makes the cgroup and moves the calling process there. */
int cgroup_enter(const char *name, struct error *err);
bool cgroup_holds(const char *name, pid_t pid);
/* A pidfd for the process, or -1 unless it is alive and in the cgroup. */
int cgroup_open_process(const char *name, pid_t pid);

/* These cover the whole subtree, in every hierarchy. A missing cgroup is fine. */

int cgroup_kill(const char *name, struct error *err);
int cgroup_destroy(const char *name, struct error *err);
bool cgroup_is_empty(const char *name);
bool cgroup_exists(const char *name);
