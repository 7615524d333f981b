/* The scheduler of coroutines.
 *
 * The thread's own stack runs the scheduler: it resumes each ready coroutine in turn, then lets
 * libevent wait. Coroutines only ever switch back to it, never to each other. A coroutine is
 * running, ready (on the ready list), parked (in park(), until its first wake-up) or done. */
#include "loop/loop.h"

#include "base/mem.h"
#include "base/trace.h"
#include "loop/internal.h"

#include <assert.h>
#include <errno.h>
#include <event2/event.h>
#include <event2/event_struct.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef SPACE_SANITIZE
#include <sanitizer/asan_interface.h>
#define STACK_BYTES KIB(1024)
#else
#define STACK_BYTES KIB(256)
#define __sanitizer_start_switch_fiber(...) ((void)0)
#define __sanitizer_finish_switch_fiber(...) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(...) ((void)0)
#endif

#define GUARD_BYTES KIB(64)
#define CONTEXT_OFFSET ((STACK_BYTES - sizeof(ucontext_t)) / 64 * 64)
#define SPARE_STACKS_MAX 32
#define PAGE_BYTES KIB(4)
#define RED_ZONE_BYTES 128
/* With fewer coroutines, their stacks are not worth a timer. */
#define TRIM_FROM_COUNT 256
#define TRIM_INTERVAL_S 2

struct coro {
    ucontext_t *context; /* at the top of its stack, in a page that is in use anyway */
    char *stack;
    void *fake_stack; /* AddressSanitizer's */
    void (*entry)(void *arg);
    void *arg;
    struct trace trace;

    bool parked, done, canceled, shielded;
    int wake_result;
    struct waitq ended;
    struct group *group;
    LIST_ENTRY(coro) group_link;
    TAILQ_ENTRY(coro) ready_link;
    bool untrimmed; /* it has run since its stack was last trimmed */
    LIST_ENTRY(coro) untrimmed_link;
};

struct waiter {
    struct coro *coro;
    struct waiter *previous, *next;
    bool queued;
};

static struct {
    struct event_base *events;
    ucontext_t context;
    const void *stack_bottom;
    size_t stack_size;
    struct coro *current;
    TAILQ_HEAD(, coro) ready;
    size_t ready_count;

    char *spare_stacks[SPARE_STACKS_MAX];
    size_t spare_count;
    size_t live_count;
    LIST_HEAD(, coro) untrimmed;
    struct event trim_timer;

    pthread_mutex_t posts_mutex;
    struct loop_post *posts; /* newest first */
    int posts_fd;
} loop = {.posts_mutex = PTHREAD_MUTEX_INITIALIZER};

static void die(const char *what)
{
    perror(what);
    abort();
}

static char *stack_new(void)
{
    if (loop.spare_count > 0)
        return loop.spare_stacks[--loop.spare_count];
    char *guard = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (guard == MAP_FAILED || mprotect(guard + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE))
        die("allocate a coroutine's stack");
    return guard + GUARD_BYTES;
}

static void stack_unmap(char *stack)
{
    munmap(stack - GUARD_BYTES, GUARD_BYTES + STACK_BYTES);
}

static void stack_free(char *stack)
{
    ASAN_UNPOISON_MEMORY_REGION(stack, STACK_BYTES);
    if (loop.spare_count < SPARE_STACKS_MAX)
        loop.spare_stacks[loop.spare_count++] = stack;
    else
        stack_unmap(stack);
}

/* A stream's coroutines go deep once, to open it, and then wait near the top of their stacks. */
static void trim_stacks(UNUSED evutil_socket_t fd, UNUSED short what, UNUSED void *arg)
{
    for (struct coro *coro; (coro = LIST_FIRST(&loop.untrimmed));) {
        LIST_REMOVE(coro, untrimmed_link);
        coro->untrimmed = false;
        size_t unused = coro->context->uc_mcontext.gregs[REG_RSP] - (uintptr_t)coro->stack;
        madvise(coro->stack, (unused - RED_ZONE_BYTES) / PAGE_BYTES * PAGE_BYTES, MADV_DONTNEED);
    }
}

static void trim_later(struct coro *coro)
{
    if (!coro->untrimmed)
        LIST_INSERT_HEAD(&loop.untrimmed, coro, untrimmed_link);
    coro->untrimmed = true;
    if (loop.live_count >= TRIM_FROM_COUNT && !evtimer_pending(&loop.trim_timer, NULL))
        evtimer_add(&loop.trim_timer, &(struct timeval){.tv_sec = TRIM_INTERVAL_S});
}

static void make_ready(struct coro *coro)
{
    TAILQ_INSERT_TAIL(&loop.ready, coro, ready_link);
    loop.ready_count++;
}

/* Only the first wake-up of a wait counts. */
static bool wake(struct coro *coro, int result)
{
    if (!coro->parked)
        return false;
    coro->parked = false;
    coro->wake_result = result;
    make_ready(coro);
    return true;
}

static void switch_to_scheduler(void)
{
    struct coro *self = loop.current;
    __sanitizer_start_switch_fiber(self->done ? NULL : &self->fake_stack, loop.stack_bottom,
                                   loop.stack_size);
    swapcontext(self->context, &loop.context);
    __sanitizer_finish_switch_fiber(self->fake_stack, NULL, NULL);
}

static void trampoline(void)
{
    __sanitizer_finish_switch_fiber(NULL, &loop.stack_bottom, &loop.stack_size);
    struct coro *self = loop.current;
    self->entry(self->arg);
    self->done = true;
    switch_to_scheduler();
}

static void resume(struct coro *coro)
{
    UNUSED void *fake_stack = NULL;
    loop.current = coro;
    trace_keep_in(&coro->trace);
    __sanitizer_start_switch_fiber(&fake_stack, coro->stack, STACK_BYTES);
    swapcontext(&loop.context, coro->context);
    __sanitizer_finish_switch_fiber(fake_stack, NULL, NULL);
    loop.current = NULL;
    trace_keep_in(NULL);
    if (!coro->done) {
        trim_later(coro);
        return;
    }

    if (coro->untrimmed)
        LIST_REMOVE(coro, untrimmed_link);
    loop.live_count--;
    stack_free(take(&coro->stack));
    waitq_wake_all(&coro->ended);
    if (coro->group) {
        LIST_REMOVE(coro, group_link);
        coro->group->count--;
        waitq_wake_all(&coro->group->changed);
        free(coro);
    }
}

static void on_event(UNUSED evutil_socket_t fd, short what, void *coro)
{
    wake(coro, what == EV_TIMEOUT ? ERR_TIMEOUT : 0);
}

/* Waits for wake(), the descriptor (unless it is -1) or the deadline. */
static int park(int fd, short events, int64_t deadline)
{
    struct coro *self = loop.current;
    assert(self);
    if (coro_is_canceled())
        return ERR_CANCELED;

    struct event event;
    bool timed = deadline != NO_DEADLINE;
    bool armed = timed || fd >= 0;
    if (armed) {
        int64_t left_ms = timed ? MAX(deadline - clock_ms(), 0) : 0;
        struct timeval left = {left_ms / 1000, left_ms % 1000 * 1000};
        event_assign(&event, loop.events, fd, events, on_event, self);
        if (event_add(&event, timed ? &left : NULL) < 0)
            die("wait for a descriptor");
    }
    self->parked = true;
    switch_to_scheduler();
    if (armed)
        event_del(&event);
    return self->wake_result;
}

/* Apart from coro_start(), since getcontext() counts as returning twice. */
static void context_init(ucontext_t *context, char *stack)
{
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = CONTEXT_OFFSET};
    context->uc_link = NULL;
    makecontext(context, trampoline, 0);
    /* Otherwise AddressSanitizer wipes its record of the whole stack at every switch. */
    context->uc_stack = (stack_t){0};
}

struct coro *coro_start(void (*entry)(void *arg), void *arg)
{
    struct coro *coro = xcalloc(1, sizeof(*coro));
    coro->entry = entry;
    coro->arg = arg;
    if (loop.current)
        coro->trace = loop.current->trace;
    coro->stack = stack_new();
    loop.live_count++;
    coro->context = (ucontext_t *)(coro->stack + CONTEXT_OFFSET);
    context_init(coro->context, coro->stack);
    make_ready(coro);
    return coro;
}

struct coro *coro_self(void)
{
    return loop.current;
}

void coro_cancel(struct coro *coro)
{
    coro->canceled = true;
    if (!coro->shielded)
        wake(coro, ERR_CANCELED);
}

void coro_join(struct coro *coro)
{
    if (!coro)
        return;
    bool shielded = coro_shield(true);
    while (!coro->done)
        waitq_wait(&coro->ended, NO_DEADLINE);
    coro_shield(shielded);
    free(coro);
}

void coro_stop(struct coro *coro)
{
    if (coro)
        coro_cancel(coro);
    coro_join(coro);
}

bool coro_is_canceled(void)
{
    return loop.current->canceled && !loop.current->shielded;
}

bool coro_shield(bool shielded)
{
    bool previous = loop.current->shielded;
    loop.current->shielded = shielded;
    return previous;
}

int coro_sleep(int64_t duration_ms)
{
    return park(-1, 0, deadline_in(duration_ms)) == ERR_CANCELED ? ERR_CANCELED : 0;
}

void coro_yield(void)
{
    make_ready(loop.current);
    switch_to_scheduler();
}

/* For a connection that was reset, libevent reports EV_READ and EV_WRITE but not EV_CLOSED, and
 * spins on it unseen. So a hang-up alone is awaited through an epoll descriptor of its own. */
static int hangup_wait(int fd, int64_t deadline)
{
    AUTO_CLOSE int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event wanted = {.events = EPOLLRDHUP};
    if (epoll_fd >= 0 && epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &wanted) == 0)
        return park(epoll_fd, EV_READ, deadline);

    for (struct pollfd look = {.fd = fd, .events = POLLRDHUP}; poll(&look, 1, 0) <= 0;) {
        int result = park(-1, 0, MIN(deadline, deadline_in(250)));
        if (result == ERR_CANCELED || clock_ms() >= deadline)
            return result;
    }
    return 0;
}

int coro_wait_fd(int fd, int events, int64_t deadline)
{
    assert(fd >= 0);
    if (events == WAIT_HANGUP)
        return hangup_wait(fd, deadline);
    short mask = (short)((events & WAIT_READ ? EV_READ : 0) | (events & WAIT_WRITE ? EV_WRITE : 0) |
                         (events & WAIT_HANGUP ? EV_CLOSED : 0));
    return park(fd, mask, deadline);
}

static void waitq_remove(struct waitq *queue, struct waiter *waiter)
{
    *(waiter->previous ? &waiter->previous->next : &queue->first) = waiter->next;
    *(waiter->next ? &waiter->next->previous : &queue->last) = waiter->previous;
    waiter->queued = false;
}

int waitq_wait(struct waitq *queue, int64_t deadline)
{
    struct waiter waiter = {.coro = loop.current, .previous = queue->last, .queued = true};
    *(queue->last ? &queue->last->next : &queue->first) = &waiter;
    queue->last = &waiter;

    int result = park(-1, 0, deadline);
    /* After a wake-up the queue is not touched: its owner may have freed it. */
    if (waiter.queued)
        waitq_remove(queue, &waiter);
    return result; // NOLINT(clang-analyzer-core.StackAddressEscape): the waiter has been unlinked
}

void waitq_wake_one(struct waitq *queue)
{
    /* One that has timed out, but not yet run, does not use up the wake-up. */
    for (struct waiter *waiter; (waiter = queue->first);) {
        waitq_remove(queue, waiter);
        if (wake(waiter->coro, 0))
            return;
    }
}

void waitq_wake_all(struct waitq *queue)
{
    while (queue->first)
        waitq_wake_one(queue);
}

int lock_acquire(struct lock *lock, int64_t deadline)
{
    while (lock->held) {
        int result = waitq_wait(&lock->released, deadline);
        if (result < 0)
            return result;
    }
    lock->held = true;
    return 0;
}

void lock_release(struct lock *lock)
{
    assert(lock->held);
    lock->held = false;
    waitq_wake_one(&lock->released);
}

void group_spawn(struct group *group, void (*entry)(void *arg), void *arg)
{
    struct coro *coro = coro_start(entry, arg);
    coro->group = group;
    coro->trace = (struct trace){0};
    coro->canceled = group->stopping;
    LIST_INSERT_HEAD(&group->members, coro, group_link);
    group->count++;
}

int group_wait(struct group *group, int64_t deadline)
{
    int result = 0;
    while (group->count > 0 && result == 0)
        result = waitq_wait(&group->changed, deadline);
    return result;
}

void group_stop(struct group *group)
{
    group->stopping = true;
    struct coro *member;
    LIST_FOREACH(member, &group->members, group_link)
        coro_cancel(member);

    bool shielded = coro_shield(true);
    group_wait(group, NO_DEADLINE);
    coro_shield(shielded);
    group->stopping = false;
}

void loop_post(struct loop_post *post)
{
    pthread_mutex_lock(&loop.posts_mutex);
    bool first = !loop.posts;
    post->next = loop.posts;
    loop.posts = post;
    pthread_mutex_unlock(&loop.posts_mutex);
    if (first)
        eventfd_write(loop.posts_fd, 1);
}

static void run_posts(evutil_socket_t fd, UNUSED short what, UNUSED void *arg)
{
    eventfd_t ignored;
    eventfd_read(fd, &ignored);
    pthread_mutex_lock(&loop.posts_mutex);
    struct loop_post *newest = take(&loop.posts);
    pthread_mutex_unlock(&loop.posts_mutex);

    struct loop_post *oldest = NULL;
    for (struct loop_post *post; (post = newest);) {
        newest = post->next;
        post->next = oldest;
        oldest = post;
    }
    for (struct loop_post *post; (post = oldest);) {
        oldest = post->next;
        post->run(post);
    }
}

struct first {
    int (*entry)(void *arg);
    void *arg;
    int result;
};

static void run_first(void *arg)
{
    struct first *first = arg;
    first->result = first->entry(first->arg);
}

static struct event_base *events_new(void)
{
    struct event_config *config = event_config_new();
    /* The coarse clock would stretch a sleep of 1 ms to 4. */
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV |
                                      EVENT_BASE_FLAG_PRECISE_TIMER);
    struct event_base *events = event_base_new_with_config(config);
    event_config_free(config);
    return events;
}

int loop_run(int (*entry)(void *arg), void *arg)
{
    TAILQ_INIT(&loop.ready);
    loop.events = events_new();
    loop.posts_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!loop.events || loop.posts_fd < 0)
        die("start the event loop");
    struct event posts;
    event_assign(&posts, loop.events, loop.posts_fd, EV_READ | EV_PERSIST, run_posts, NULL);
    event_add(&posts, NULL);
    evtimer_assign(&loop.trim_timer, loop.events, trim_stacks, NULL);

    struct first first = {.entry = entry, .arg = arg};
    struct coro *main_coro = coro_start(run_first, &first);
    while (!main_coro->done) {
        event_base_loop(loop.events, loop.ready_count > 0 ? EVLOOP_NONBLOCK : EVLOOP_ONCE);
        /* Those that become ready meanwhile wait for the next round, so that I/O never starves. */
        for (size_t turns = loop.ready_count; turns > 0; turns--) {
            struct coro *coro = TAILQ_FIRST(&loop.ready);
            TAILQ_REMOVE(&loop.ready, coro, ready_link);
            loop.ready_count--;
            resume(coro);
        }
    }
    assert(loop.ready_count == 0);
    free(main_coro);

    offload_shutdown();
    event_del(&posts);
    event_del(&loop.trim_timer);
    close_fd(&loop.posts_fd);
    event_base_free(take(&loop.events));
    while (loop.spare_count > 0)
        stack_unmap(loop.spare_stacks[--loop.spare_count]);
    return first.result;
}
