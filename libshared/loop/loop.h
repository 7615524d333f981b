/* Coroutines on one libevent loop.
 *
 * Code reads top to bottom and yields wherever it waits. Only one coroutine runs at a time, so
 * nothing needs a mutex, but shared state may change across any call that yields. Stacks have
 * 256 KiB: keep large buffers on the heap.
 *
 * Cancellation frees nothing. It makes the coroutine's current wait, and every later one, fail
 * with ERR_CANCELED, so that it unwinds by its ordinary error paths.
 *
 * Waits return 0, ERR_TIMEOUT or ERR_CANCELED. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

#include <sys/queue.h>

/* Runs `entry` as the first coroutine, and returns its result once it has ended. It must have
 * ended all the others by then. */
int loop_run(int (*entry)(void *arg), void *arg);

/* Runs blocking work on a pool thread, and returns its result. Yields, and waits for the end even
 * if canceled. The work must touch nothing that coroutines use meanwhile. */
int loop_offload(int (*work)(void *arg), void *arg);

/* Has the loop's thread call post->run(post). The only call here that other threads may make. */
struct loop_post {
    void (*run)(struct loop_post *post);
    struct loop_post *next;
};
void loop_post(struct loop_post *post);

struct coro;

/* Starts a coroutine, which first runs when the caller yields. End it with coro_join() or
 * coro_stop(). */
struct coro *coro_start(void (*entry)(void *arg), void *arg);
struct coro *coro_self(void);
void coro_cancel(struct coro *coro);
/* Waits for its end, even if the caller is canceled, and frees it. Accepts NULL. */
void coro_join(struct coro *coro);
/* Cancels, then joins. Accepts NULL. */
void coro_stop(struct coro *coro);
bool coro_is_canceled(void);

/* While shielded, the calling coroutine's waits ignore cancellation: for clean-up that yields.
 * Returns the previous value, to be restored. */
bool coro_shield(bool shielded);

int coro_sleep(int64_t duration_ms); /* 0 after the full time */
/* Lets ready coroutines and I/O have a turn. */
void coro_yield(void);

enum {
    WAIT_READ = 1,
    WAIT_WRITE = 2,
    WAIT_HANGUP = 4 /* the peer closed; reads nothing */
};

/* Waits for any of the events. The descriptor must stay open meanwhile. */
int coro_wait_fd(int fd, int events, int64_t deadline);

/* A place to wait for a change. Zeroed is ready for use. Wake-ups are not remembered, so wait in
 * a loop around the condition. */
struct waitq {
    struct waiter *first, *last;
};

int waitq_wait(struct waitq *queue, int64_t deadline);
/* Waking does not yield. */
void waitq_wake_one(struct waitq *queue);
void waitq_wake_all(struct waitq *queue);

/* Keeps other coroutines out of a section that yields. Zeroed is free. */
struct lock {
    bool held;
    struct waitq released;
};

int lock_acquire(struct lock *lock, int64_t deadline);
void lock_release(struct lock *lock);

/* Coroutines that free themselves as they end, and can be stopped together. Zeroed is empty. */
struct group {
    LIST_HEAD(, coro) members;
    size_t count;
    bool stopping;
    struct waitq changed; /* woken whenever a member ends */
};

void group_spawn(struct group *group, void (*entry)(void *arg), void *arg);
/* Waits until it is empty. */
int group_wait(struct group *group, int64_t deadline);
/* Cancels the members, and any that join meanwhile, and waits for them all. */
void group_stop(struct group *group);

/* Turns a wait's failure into an error: "<what>: timed out" or "<what>: canceled". */
static inline int wait_error(struct error *err, int code, const char *what)
{
    return error_set(err, code, "%s: %s", what, code == ERR_TIMEOUT ? "timed out" : "canceled");
}
