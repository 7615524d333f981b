/* The workload's cgroup, and under it one for each command. A command's cgroup holds all that it
 * starts, whatever their sessions, and is known by a number that is never used again. */
#pragma once

#include "base/error.h"

#define CGROUP_ROOT_DIR "/sys/fs/cgroup"
#define WORKLOAD_DIR CGROUP_ROOT_DIR "/workload"

/* The workload may use memory_max_bytes. Starts a coroutine that runs for good. */
int cgroup_init(uint64_t memory_max_bytes, struct error *err);

/* Returns the directory descriptor of an empty cgroup, usually one made ahead of time. */
int cgroup_take(uint64_t *ret_id, struct error *err);
/* Has the cgroup removed once it is empty. */
void cgroup_release(uint64_t id);
/* Says that a process has ended, so that a released cgroup may now be empty. */
void cgroup_note_exit(void);
/* Does now what is otherwise left for a quiet moment: removing cgroups, and making the next. */
void cgroup_tidy(void);

/* Kills every process in it. Harmless once the cgroup is gone. */
void cgroup_kill(uint64_t id);
/* The same for having too many processes. */
void cgroup_kill_runaway(uint64_t id);
/* Whether the OOM killer has killed a process in it. */
bool cgroup_saw_oom_kill(uint64_t id);
/* Whether it was refused a task, or was killed as a runaway. */
bool cgroup_ran_out_of_tasks(uint64_t id);

/* Counts, since it was made. These two take CGROUP_WORKLOAD too, for all commands together. */
#define CGROUP_WORKLOAD 0
uint64_t cgroup_oom_kills(uint64_t id);
uint64_t cgroup_refused_forks(uint64_t id);

/* Returns once every workload process is frozen. After a failure none is. Yields. */
int cgroup_freeze(struct error *err);
int cgroup_thaw(struct error *err);
/* Whether a new process would be frozen. An empty workload is frozen in name only. */
bool cgroup_is_frozen_solid(void);
/* Waits until the workload is not frozen. Yields. */
int cgroup_wait_thawed(int64_t deadline, struct error *err);
