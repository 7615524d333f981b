#include "base/mem.h"
#include "base/text.h"
#include "state_machine.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const char *const verbs[] = {"create", "delete"};
static struct error err;

/* Walks through operations that succeed, fail, or are cut short and run again. */
static void every_path_can_be_repeated_and_deleted(UNUSED void **state)
{
    unsigned seed = 1;
    for (int walk = 0; walk < 1000; walk++) {
        const char *now = "creating";
        for (int step = 0; step < 6; step++) {
            const char *verb = verbs[step == 0 ? 0 : rand_r(&seed) % 2];
            const struct transition *row, *again;
            assert_int_equal(transition_find("delete", now, &row, &err), 0);
            assert_null(row->on_failure);
            if (transition_find(verb, now, &row, &err) < 0)
                continue;

            if (row->during) {
                assert_int_equal(transition_find(verb, row->during, &again, &err), 0);
                assert_string_equal(again->to, row->to);
            }
            const char *next = row->on_failure && rand_r(&seed) % 2 ? row->on_failure : row->to;
            assert_true(!text_equal(now, "deleted") || (text_equal(next, now) && !row->during));
            now = next;
        }
    }
}

static void a_verb_that_does_not_apply_is_a_conflict(UNUSED void **state)
{
    const struct transition *row;
    assert_int_equal(transition_find("create", "running", &row, &err), ERR_CONFLICT);
    assert_string_equal(err.message, "cannot create a sandbox that is running");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_path_can_be_repeated_and_deleted),
        cmocka_unit_test(a_verb_that_does_not_apply_is_a_conflict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
