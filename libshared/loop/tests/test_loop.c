#include "base/mem.h"
#include "base/trace.h"
#include "loop/io.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

static struct error err;

static void sleep_twice(void *results)
{
    ((int *)results)[0] = coro_sleep(1000000);
    ((int *)results)[1] = coro_sleep(1000000);
    bool shielded = coro_shield(true);
    ((int *)results)[2] = coro_sleep(1);
    coro_shield(shielded);
}

static int cancellation_fails_every_wait_but_a_shielded_one(UNUSED void *arg)
{
    int results[3] = {1, 1, 1};
    struct coro *coro = coro_start(sleep_twice, results);
    coro_yield();
    coro_stop(coro);
    assert_memory_equal(results, ((int[]){ERR_CANCELED, ERR_CANCELED, 0}), sizeof(results));
    return 0;
}

static int note_request(void *out)
{
    const struct trace *trace = trace_current();
    *(char *)out = *(trace ? trace->request_id : "-");
    trace_begin("other", NULL);
    return 0;
}

static void note_request_in_coroutine(void *out)
{
    note_request(out);
}

static int a_trace_passes_to_helpers_and_threads_but_not_to_a_group(UNUSED void *arg)
{
    char seen[5] = "";
    struct group group = {0};
    trace_begin("a", NULL);
    coro_join(coro_start(note_request_in_coroutine, &seen[0]));
    loop_offload(note_request, &seen[1]);
    group_spawn(&group, note_request_in_coroutine, &seen[2]);
    group_wait(&group, NO_DEADLINE);
    note_request(&seen[3]);
    assert_string_equal(seen, "aa-a");
    trace_end();
    assert_null(trace_current());
    return 0;
}

static struct {
    struct lock lock;
    unsigned seed;
    int inside, entries, refusals;
} contest = {.seed = 1};

static void contend(UNUSED void *arg)
{
    for (int round = 0; round < 20; round++) {
        int64_t deadline = rand_r(&contest.seed) % 3 ? NO_DEADLINE : deadline_in(0);
        if (lock_acquire(&contest.lock, deadline) < 0) {
            contest.refusals++;
            continue;
        }
        assert_int_equal(++contest.inside, 1);
        contest.entries++;
        coro_yield();
        contest.inside--;
        lock_release(&contest.lock);
        if (rand_r(&contest.seed) % 2)
            coro_yield();
    }
}

/* A wake-up that went to a waiter who had just given up would leave the others waiting for ever. */
static int a_lock_excludes_and_loses_no_wakeup(UNUSED void *arg)
{
    struct coro *coros[100];
    for (size_t i = 0; i < ARRAY_LEN(coros); i++)
        coros[i] = coro_start(contend, NULL);
    for (int i = 0; i < 30; i++) {
        coro_yield();
        coro_cancel(coros[(size_t)rand_r(&contest.seed) % ARRAY_LEN(coros)]);
    }
    for (size_t i = 0; i < ARRAY_LEN(coros); i++)
        coro_join(coros[i]);
    assert_int_equal(contest.entries + contest.refusals, 20 * ARRAY_LEN(coros));
    assert_true(contest.entries > 100 && contest.refusals > 0 && !contest.lock.held);
    return 0;
}

static void spawn_when_canceled(void *group)
{
    static int results[3];
    if (coro_sleep(1000000) == ERR_CANCELED)
        group_spawn(group, sleep_twice, results);
}

static int stopping_a_group_ends_latecomers_too(UNUSED void *arg)
{
    struct group group = {0};
    group_spawn(&group, spawn_when_canceled, &group);
    assert_int_equal(group_wait(&group, deadline_in(1)), ERR_TIMEOUT);
    group_stop(&group);
    assert_int_equal(group.count, 0);
    return 0;
}

static pthread_barrier_t barrier;

static int meet(UNUSED void *arg)
{
    pthread_barrier_wait(&barrier);
    return 42;
}

static void offload_meeting(void *sum)
{
    int result = loop_offload(meet, NULL);
    *(int *)sum += result;
}

static int blocking_work_runs_side_by_side_and_outlasts_a_cancel(UNUSED void *arg)
{
    int sum = 0;
    struct group group = {0};
    pthread_barrier_init(&barrier, NULL, 3);
    for (int i = 0; i < 3; i++)
        group_spawn(&group, offload_meeting, &sum);
    group_stop(&group);
    assert_int_equal(sum, 3 * 42);
    return 0;
}

#define BULK_BYTES MIB(4)

static void write_bulk(void *fd)
{
    AUTO_FREE char *bulk = xmalloc(BULK_BYTES);
    for (size_t i = 0; i < BULK_BYTES; i++)
        bulk[i] = (char)(i % 251);
    assert_int_equal(io_write_all(*(int *)fd, bulk, BULK_BYTES, NO_DEADLINE, &err), 0);
}

static int sockets_carry_bulk_time_out_and_tell_of_a_close(UNUSED void *arg)
{
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    AUTO_FREE char *bulk = xmalloc(BULK_BYTES);
    assert_int_equal(io_read(pair[0], bulk, 1, deadline_in(1), &err), ERR_TIMEOUT);

    struct coro *writer = coro_start(write_bulk, &pair[1]);
    assert_int_equal(coro_wait_fd(pair[0], WAIT_HANGUP, deadline_in(5)), ERR_TIMEOUT);
    assert_int_equal(io_read_exact(pair[0], bulk, BULK_BYTES, NO_DEADLINE, &err), 0);
    coro_join(writer);
    for (size_t i = 0; i < BULK_BYTES; i += 4099)
        assert_int_equal((uint8_t)bulk[i], i % 251);

    close(pair[1]);
    assert_int_equal(coro_wait_fd(pair[0], WAIT_HANGUP, NO_DEADLINE), 0);
    assert_int_equal(io_read_exact(pair[0], bulk, 1, NO_DEADLINE, &err), ERR_CLOSED);
    assert_int_equal(io_write_all(pair[0], "x", 1, NO_DEADLINE, &err), ERR_CLOSED);
    close(pair[0]);
    assert_int_equal(io_connect("unix:/nonexistent/sock", NO_DEADLINE, &err), ERR_UNAVAILABLE);
    return 0;
}

/* Returns a page of stack that it has used. */
static __attribute__((noinline, no_sanitize_address)) uintptr_t go_deep(void)
{
    volatile char deep[KIB(64)];
    deep[KIB(8)] = 1;
    return (uintptr_t)&deep[KIB(8)] & ~(KIB(4) - 1); // NOLINT(*StackAddressEscape)
}

static void go_deep_then_wait(void *page)
{
    volatile char kept[KIB(10)];
    for (size_t i = 0; i < sizeof(kept); i++)
        kept[i] = 7;
    *(uintptr_t *)page = go_deep();
    coro_sleep(1000000);
    for (size_t i = 0; i < sizeof(kept); i++)
        assert_int_equal(kept[i], 7);
}

static bool is_resident(uintptr_t page)
{
    unsigned char state = 0;
    assert_int_equal(mincore((void *)page, KIB(4), &state), 0); // NOLINT(*int-to-ptr)
    return state & 1;
}

static int many_waiting_coroutines_give_back_the_stack_they_left(UNUSED void *arg)
{
    static uintptr_t pages[300];
    struct group group = {0};
    for (size_t i = 0; i < ARRAY_LEN(pages); i++)
        group_spawn(&group, go_deep_then_wait, &pages[i]);
    coro_yield();
    for (int i = 0; i < 300 && is_resident(pages[0]); i++)
        coro_sleep(100);
    assert_false(is_resident(pages[0]));
    group_stop(&group);
    return 0;
}

static void run_in_loop(void **state)
{
    assert_int_equal(loop_run(*state, NULL), 0);
}

#define LOOP_TEST(entry)                                                   \
    {                                                                      \
        .name = #entry, .test_func = run_in_loop, .initial_state = (entry) \
    }

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        LOOP_TEST(cancellation_fails_every_wait_but_a_shielded_one),
        LOOP_TEST(a_trace_passes_to_helpers_and_threads_but_not_to_a_group),
        LOOP_TEST(a_lock_excludes_and_loses_no_wakeup),
        LOOP_TEST(stopping_a_group_ends_latecomers_too),
        LOOP_TEST(blocking_work_runs_side_by_side_and_outlasts_a_cancel),
        LOOP_TEST(many_waiting_coroutines_give_back_the_stack_they_left),
        LOOP_TEST(sockets_carry_bulk_time_out_and_tell_of_a_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
