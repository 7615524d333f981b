/* The gate that VMs pass to start from snapshots. */
#include "node.h"
#include "pace.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define STARTERS 100

struct node node;

static int entered;

static void enter(UNUSED void *arg)
{
    struct error err;
    if (pace_enter(PACE_SNAPSHOT_START, &err) == 0)
        entered++;
}

static int crowd_the_gate(UNUSED void *arg)
{
    node.host.cpu_count = 3;
    struct coro *starters[STARTERS];
    for (size_t i = 0; i < STARTERS; i++)
        starters[i] = coro_start(enter, NULL);
    coro_sleep(1);
    assert_int_equal(entered, 6);

    int64_t moved_at = clock_ms();
    pace_leave(PACE_SNAPSHOT_START);
    coro_sleep(1);
    assert_int_equal(entered, 7);

    for (int i = 0; i < 600 && entered == 7; i++)
        coro_sleep(100);
    assert_true(clock_ms() >= moved_at + 5000);
    coro_sleep(100);
    assert_int_equal(entered, 13);
    for (size_t i = 0; i < STARTERS; i++)
        coro_stop(starters[i]);
    return 0;
}

static void two_vms_a_core_start_and_as_many_more_after_a_standstill(UNUSED void **state)
{
    assert_int_equal(loop_run(crowd_the_gate, NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_vms_a_core_start_and_as_many_more_after_a_standstill),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
