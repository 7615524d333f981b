/* One cgroup for each VM, under SPACE_CGROUP_NAME, with cgroup v1 or v2. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

struct cgroup_limits {
    uint64_t cpu_percent, memory_bytes, tasks;
};

int cgroup_init(struct error *err);
bool cgroup_is_v2(void);

int cgroup_create(const char *name, const struct cgroup_limits *limits, struct error *err);

/* Starts a program in the cgroup, with these clone flags, as no descendant of the service. `become`
 * runs in the new process, and returns only if it fails to exec. */
int cgroup_spawn(const char *name, uint64_t flags,
                 int (*become)(const void *arg, struct error *err), const void *arg,
                 struct error *err);

/* A pidfd of the cgroup's first process. Fails with ERR_NOT_FOUND if it has none. */
int cgroup_open_process(const char *name, struct error *err);
/* The same process's directory in /proc. */
int cgroup_open_proc_dir(const char *name, struct error *err);
/* A cgroup that is missing counts as empty. */
void cgroup_kill(const char *name);
/* Signals every VMM. */
void cgroup_signal_vms(int signal);
uint64_t cgroup_oom_kills(const char *name);
/* Fails with ERR_BUSY while it has a process. */
int cgroup_remove(const char *name, struct error *err);
