#include "claims.h"

#include "base/mem.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define CALLS 300

/* VMs and snapshots have the same ids here, to show that they are kept apart. */
static const char *const ids[] = {"a", "b", "c", NULL};
static struct claims claims;
static int vm_users[ARRAY_LEN(ids)], snapshot_users[ARRAY_LEN(ids)];
static int overlaps_by_kind, finished;
static unsigned seed = 1;

static void call(UNUSED void *arg)
{
    size_t vm = (size_t)rand_r(&seed) % ARRAY_LEN(ids);
    size_t snapshot = (size_t)rand_r(&seed) % ARRAY_LEN(ids);
    struct claim claim = {.vm_id = ids[vm], .snapshot_id = ids[snapshot]};
    struct error err;
    assert_int_equal(claims_acquire(&claims, &claim, &err), 0);

    vm_users[vm]++;
    snapshot_users[snapshot]++;
    assert_true(!ids[vm] || vm_users[vm] == 1);
    assert_true(!ids[snapshot] || snapshot_users[snapshot] == 1);
    overlaps_by_kind += ids[vm] && vm != snapshot && snapshot_users[vm] > 0;
    for (int turns = rand_r(&seed) % 4; turns >= 0; turns--)
        coro_yield();
    vm_users[vm]--;
    snapshot_users[snapshot]--;

    claims_release(&claims, &claim);
    finished++;
}

static int run_calls(UNUSED void *arg)
{
    struct group calls = {0};
    for (int i = 0; i < CALLS; i++)
        group_spawn(&calls, call, NULL);
    return group_wait(&calls, NO_DEADLINE);
}

static void only_calls_for_one_id_wait_for_each_other(UNUSED void **state)
{
    assert_int_equal(loop_run(run_calls, NULL), 0);
    assert_int_equal(finished, CALLS);
    assert_true(overlaps_by_kind > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_calls_for_one_id_wait_for_each_other)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
