#include "base/mem.h"
#include "base/text.h"
#include "state_machine.h"
#include "json/json.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static const char *const verbs[] = {"create",
                                    "delete",
                                    "pause",
                                    "resume",
                                    "suspend",
                                    "restore",
                                    "wake",
                                    "stop",
                                    "start",
                                    "kill",
                                    "fork",
                                    "checkpoint",
                                    "enable_snapshots",
                                    "disable_snapshots",
                                    "snapshot",
                                    "rollback",
                                    "update"};
static const char *const states[] = {"creating", "running", "paused",   "suspended",
                                     "stopped",  "failed",  "deleting", "deleted"};
static struct error err;

static bool is_passing(const char *state)
{
    return !text_equal(state, "running") && text_equal(state + strlen(state) - 3, "ing");
}

/* What a sandbox has, by the steps that it has been through alone. */
struct sandbox {
    const char *state;
    bool has_vm, has_saved, saved_memory;
};

static void take_step(struct sandbox *sandbox, enum step_kind step, unsigned *seed)
{
    switch (step) {
    case STEP_LAUNCH:
    case STEP_BOOT:
        assert_false(sandbox->has_vm);
        assert_int_equal(step == STEP_BOOT, sandbox->has_saved && !sandbox->saved_memory);
        sandbox->has_vm = true;
        break;
    case STEP_PAUSE:
    case STEP_RESUME:
        assert_true(sandbox->has_vm);
        break;
    case STEP_SUSPEND:
    case STEP_STOP:
    case STEP_KILL:
        assert_true(sandbox->has_vm || text_equal(sandbox->state, "failed"));
        *sandbox = (struct sandbox){sandbox->state, false, true, step == STEP_SUSPEND};
        break;
    case STEP_KEEP_DISK:
        assert_true(sandbox->has_saved && !sandbox->has_vm);
        sandbox->saved_memory = false;
        break;
    case STEP_SNAPSHOT:
    case STEP_FORK:
        assert_true(sandbox->has_vm || sandbox->has_saved);
        break;
    case STEP_REWIND:
        *sandbox = (struct sandbox){sandbox->state, false, true, rand_r(seed) % 2};
        break;
    case STEP_DELETE:
        *sandbox = (struct sandbox){.state = sandbox->state};
        break;
    default:
        break;
    }
}

static void run(struct sandbox *sandbox, const char *verb, unsigned *seed)
{
    for (int link = 0; verb; link++) {
        const struct transition *row;
        assert_in_range(link, 0, 1);
        if (transition_find(verb, sandbox->state, &row, &err) < 0) {
            assert_int_equal(link, 0);
            return;
        }
        take_step(sandbox, row->step, seed);
        const char *to = row->to ?: sandbox->state;
        if (text_equal(to, STATE_SAVED))
            to = sandbox->saved_memory ? "suspended" : "stopped";
        assert_true(row->during || text_equal(to, sandbox->state));
        sandbox->state = to;
        verb = !row->then_if || rand_r(seed) % 2 ? row->then : NULL;
    }
}

static void every_state_agrees_with_the_steps_that_led_to_it(UNUSED void **state)
{
    unsigned seed = 1;
    for (int walk = 0; walk < 2000; walk++) {
        struct sandbox sandbox = {.state = "creating"};
        run(&sandbox, "create", &seed);
        for (int i = 0; i < 30; i++) {
            bool deleted = text_equal(sandbox.state, "deleted");
            if (sandbox.has_vm && rand_r(&seed) % 10 == 0) {
                sandbox.state = "failed";
                sandbox.has_vm = false;
            }
            run(&sandbox, verbs[rand_r(&seed) % ARRAY_LEN(verbs)], &seed);

            assert_false(is_passing(sandbox.state));
            assert_int_equal(state_is_live(sandbox.state), sandbox.has_vm);
            assert_true(!deleted || text_equal(sandbox.state, "deleted"));
            if (text_equal(sandbox.state, "suspended") || text_equal(sandbox.state, "stopped")) {
                assert_true(sandbox.has_saved);
                assert_int_equal(sandbox.saved_memory, text_equal(sandbox.state, "suspended"));
            }
        }
    }
}

static void delete_applies_in_every_state(UNUSED void **state)
{
    for (size_t i = 0; i < ARRAY_LEN(states); i++) {
        const struct transition *row;
        assert_int_equal(transition_find("delete", states[i], &row, &err), 0);
        assert_string_equal(row->to, "deleted");
    }
}

/* Looked up as claim_operation() does. */
static void a_claim_enters_the_state_of_the_row_that_is_then_found(UNUSED void **state)
{
    AUTO_FREE char *text = transitions_passing_states();
    AUTO_JSON json_t *passing = NULL;
    assert_int_equal(json_parse(text, strlen(text), &passing, &err), 0);
    for (size_t v = 0; v < ARRAY_LEN(verbs); v++) {
        for (size_t s = 0; s < ARRAY_LEN(states); s++) {
            const json_t *of_verb = json_object_get(passing, verbs[v]);
            const char *entered = json_string_value(json_object_get(of_verb, states[s])
                                                        ?: json_object_get(of_verb, "*"));
            const struct transition *row;
            const char *during =
                transition_find(verbs[v], states[s], &row, &err) == 0 ? row->during : NULL;
            assert_string_equal(entered ?: "", during ?: "");
            assert_true(!during || is_passing(during));
        }
    }
}

static void a_verb_that_does_not_apply_is_a_conflict(UNUSED void **state)
{
    const struct transition *row;
    assert_int_equal(transition_find("create", "running", &row, &err), ERR_CONFLICT);
    assert_string_equal(err.message, "cannot create a sandbox that is running");
    assert_int_equal(transition_find("wake", "stopped", &row, &err), ERR_CONFLICT);
    assert_string_equal(err.message, "cannot wake a sandbox that is stopped; start it first");
    assert_int_equal(transition_find("res", "paused", &row, &err), ERR_CONFLICT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_state_agrees_with_the_steps_that_led_to_it),
        cmocka_unit_test(delete_applies_in_every_state),
        cmocka_unit_test(a_claim_enters_the_state_of_the_row_that_is_then_found),
        cmocka_unit_test(a_verb_that_does_not_apply_is_a_conflict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
