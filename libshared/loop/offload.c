/* The pool of threads for blocking work. Threads are started as they are needed. */
#include "base/mem.h"
#include "base/trace.h"
#include "loop/internal.h"
#include "loop/loop.h"

#include <pthread.h>

#define THREADS_MAX 8

struct job {
    struct loop_post finished; /* first, so that a post is its job */
    int (*work)(void *arg);
    void *arg;
    struct trace trace;
    int result;
    struct waitq waiter;
    STAILQ_ENTRY(job) link;
};

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    STAILQ_HEAD(, job) jobs;
    bool stopping;

    /* The loop's thread alone uses these. */
    pthread_t threads[THREADS_MAX];
    size_t thread_count, jobs_in_flight;
} pool = {.mutex = PTHREAD_MUTEX_INITIALIZER,
          .changed = PTHREAD_COND_INITIALIZER,
          .jobs = STAILQ_HEAD_INITIALIZER(pool.jobs)};

static void *run_thread(UNUSED void *arg)
{
    pthread_mutex_lock(&pool.mutex);
    while (!pool.stopping) {
        struct job *job = STAILQ_FIRST(&pool.jobs);
        if (!job) {
            pthread_cond_wait(&pool.changed, &pool.mutex);
            continue;
        }
        STAILQ_REMOVE_HEAD(&pool.jobs, link);
        pthread_mutex_unlock(&pool.mutex);
        trace_keep_in(&job->trace);
        job->result = job->work(job->arg);
        trace_keep_in(NULL);
        loop_post(&job->finished);
        pthread_mutex_lock(&pool.mutex);
    }
    pthread_mutex_unlock(&pool.mutex);
    return NULL;
}

static void on_finished(struct loop_post *post)
{
    waitq_wake_all(&((struct job *)post)->waiter);
}

int loop_offload(int (*work)(void *arg), void *arg)
{
    if (pool.jobs_in_flight >= pool.thread_count && pool.thread_count < THREADS_MAX &&
        pthread_create(&pool.threads[pool.thread_count], NULL, run_thread, NULL) == 0)
        pool.thread_count++;
    /* With no thread to be had, stalling the loop is better than failing. */
    if (pool.thread_count == 0)
        return work(arg);

    struct job job = {.finished.run = on_finished, .work = work, .arg = arg};
    const struct trace *trace = trace_current();
    if (trace)
        job.trace = *trace;
    pthread_mutex_lock(&pool.mutex);
    STAILQ_INSERT_TAIL(&pool.jobs, &job, link);
    pthread_mutex_unlock(&pool.mutex);
    pthread_cond_signal(&pool.changed);

    pool.jobs_in_flight++;
    bool shielded = coro_shield(true);
    waitq_wait(&job.waiter, NO_DEADLINE);
    coro_shield(shielded);
    pool.jobs_in_flight--;
    return job.result; // NOLINT(clang-analyzer-core.StackAddressEscape): a thread has unlinked it
}

void offload_shutdown(void)
{
    pthread_mutex_lock(&pool.mutex);
    pool.stopping = true;
    pthread_cond_broadcast(&pool.changed);
    pthread_mutex_unlock(&pool.mutex);
    while (pool.thread_count > 0)
        pthread_join(pool.threads[--pool.thread_count], NULL);
    pool.stopping = false;
}
