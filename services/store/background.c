#include "background.h"

#include "loop/loop.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

/* About a tenth of a busy CPU: enough that uploads end on a node that is never idle. */
#define YIELDING_NICENESS 10

struct job {
    struct loop_post finished; /* first, so that a post is its job */
    enum background_priority priority;
    int (*work)(void *arg, struct error *err);
    void *arg;
    struct error *err;
    int result;
    bool done;
    struct waitq waiter;
};

static void on_finished(struct loop_post *post)
{
    struct job *job = (struct job *)post;
    job->done = true;
    waitq_wake_all(&job->waiter);
}

static void *run_thread(void *arg)
{
    struct job *job = arg;
    if (job->priority == BACKGROUND_YIELDING)
        setpriority(PRIO_PROCESS, (id_t)gettid(), YIELDING_NICENESS);
    job->result = job->work(job->arg, job->err);
    loop_post(&job->finished);
    return NULL;
}

int background_run(struct task *task, enum background_priority priority,
                   int (*work)(void *arg, struct error *err), void *arg, struct error *err)
{
    struct job job = {
        .finished.run = on_finished, .priority = priority, .work = work, .arg = arg, .err = err};
    pthread_t thread;
    int errnum = pthread_create(&thread, NULL, run_thread, &job);
    if (errnum != 0)
        return error_errno(err, errnum, "start a thread");

    if (waitq_wait(&job.waiter, NO_DEADLINE) < 0)
        task->canceled = true;
    bool shielded = coro_shield(true);
    while (!job.done)
        waitq_wait(&job.waiter, NO_DEADLINE);
    coro_shield(shielded);
    pthread_join(thread, NULL);
    return job.result;
}
