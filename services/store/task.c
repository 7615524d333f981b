#include "task.h"

#include "base/clock.h"
#include "base/mem.h"

#include <pthread.h>
#include <unistd.h>

#define NAP_US 20000

int task_check(struct task *task, struct error *err)
{
    return task->canceled ? error_set(err, ERR_CANCELED, "the transfer was stopped") : 0;
}

int task_sleep(struct task *task, int64_t duration_ms, struct error *err)
{
    for (int64_t end = deadline_in(duration_ms); clock_ms() < end && !task->canceled;)
        usleep(NAP_US);
    return task_check(task, err);
}

struct crew {
    struct task *task;
    task_step *step;
    void *arg;
    size_t count;
    atomic_size_t next;
    atomic_bool failed;
    struct error *err;
};

static void *work(void *arg)
{
    struct crew *crew = arg;
    for (size_t index; !crew->failed && (index = crew->next++) < crew->count;) {
        struct error err;
        if ((task_check(crew->task, &err) < 0 || crew->step(crew->arg, index, &err) < 0) &&
            !atomic_exchange(&crew->failed, true))
            *crew->err = err;
    }
    return NULL;
}

int task_each(struct task *task, size_t count, task_step *step, void *arg, struct error *err)
{
    struct crew crew = {.task = task, .step = step, .arg = arg, .count = count, .err = err};
    size_t wanted = MIN(task->threads, count);
    AUTO_FREE pthread_t *others = xcalloc(wanted + 1, sizeof(*others));
    size_t started = 0;
    while (started + 1 < wanted && pthread_create(&others[started], NULL, work, &crew) == 0)
        started++;
    work(&crew);
    while (started > 0)
        pthread_join(others[--started], NULL);
    return crew.failed ? error_failure(err->code) : 0;
}
