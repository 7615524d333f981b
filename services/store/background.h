/* Long blocking work, each on a thread of its own, so that it never holds up the few threads that
 * serve requests. */
#pragma once

#include "task.h"

enum background_priority {
    BACKGROUND_URGENT,  /* somebody waits for it */
    BACKGROUND_YIELDING /* it, and the threads that it starts, give way to everything else */
};

/* Yields until the work has ended. Canceling the coroutine cancels the task. */
int background_run(struct task *task, enum background_priority priority,
                   int (*work)(void *arg, struct error *err), void *arg, struct error *err);
