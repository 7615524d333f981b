#include "task.h"

static void run_task(void *arg)
{
    struct task *task = arg;
    task->result = task->run(task->arg, &task->err);
}

void task_start(struct task *task, int (*run)(void *arg, struct error *err), void *arg)
{
    *task = (struct task){.run = run, .arg = arg};
    task->coro = coro_start(run_task, task);
}

int task_finish(struct task *task, int result, struct error *err)
{
    if (coro_is_canceled())
        coro_cancel(task->coro);
    coro_join(task->coro);
    if (result < 0 || task->result == 0)
        return result;
    *err = task->err;
    return task->result;
}
