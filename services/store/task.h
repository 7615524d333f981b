/* Long work on threads: how it is stopped, how it reports, and how it is spread out. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

/* Zeroed is ready for use, with one thread. */
struct task {
    size_t threads;
    atomic_bool canceled;
    _Atomic uint64_t done_bytes, total_bytes;
};

/* Fails with ERR_CANCELED once the task is. */
int task_check(struct task *task, struct error *err);
/* Blocks, and ends early with ERR_CANCELED. */
int task_sleep(struct task *task, int64_t duration_ms, struct error *err);

typedef int task_step(void *arg, size_t index, struct error *err);

/* Runs the step for each index below `count`, on the task's number of threads. After a failure no
 * step begins, and the first failure is returned. */
int task_each(struct task *task, size_t count, task_step *step, void *arg, struct error *err);
