/* A step that runs beside the caller's own. */
#pragma once

#include "loop/loop.h"

struct task {
    int (*run)(void *arg, struct error *err);
    void *arg;
    struct coro *coro;
    int result;
    struct error err;
};

/* task_finish() must follow, before `task` or `arg` goes. */
void task_start(struct task *task, int (*run)(void *arg, struct error *err), void *arg);
/* Waits for it. Returns `result`, that of the caller's own step, if it is a failure, and otherwise
 * the task's. */
int task_finish(struct task *task, int result, struct error *err);
