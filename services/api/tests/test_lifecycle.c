#include "native/lifecycle.h"
#include "tests/random.h"
#include "json/tests/quoted.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define ACCESS "'access_idle':{'kind':'inactivity','activity_source':'access'}"
#define SETS                                                                  \
    "'condition_sets':{" ACCESS ",'command_idle':{'kind':'inactivity',"       \
    "'activity_source':'command'},'guest_activity':{'kind':'guest_activity'," \
    "'max_guest_idle_extension':'1h'}}"
#define STAGE(set, at, action) "{'condition_set':'" set "','at':'" at "','action':'" action "'}"

static void the_contracts_example_is_stored_in_seconds(UNUSED void **state)
{
    AUTO_JSON json_t *input =
        quoted_json("{'wake':{'on':['command','access','command']}," SETS ",'stages':[" STAGE(
            "access_idle", "2m", "pause") "," STAGE("guest_activity", "0.5m", "suspend") "]}");
    AUTO_JSON json_t *expected =
        quoted_json("{'wake_on':['access','command'],'stages':[{'source':'access','after_s':120,'"
                    "action':'pause'},"
                    "{'source':'guest','after_s':30,'action':'suspend','max_extension_s':3600}]}");
    AUTO_JSON json_t *stored = NULL;
    struct error err;
    assert_int_equal(lifecycle_parse(input, &stored, &err), 0);
    assert_true(json_equal(stored, expected));
    AUTO_JSON json_t *fields = lifecycle_render_fields(stored);
    assert_true(json_is_null(json_object_get(fields, "idle_timeout")));
}

static void a_mistake_is_named_by_its_place(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"{'stage':[]}", "auto_lifecycle: unknown field `stage`"},
        {"{'wake':{'on':['ping']}}", "auto_lifecycle.wake: "},
        {"{'condition_sets':{'mine':{'kind':'inactivity'}}}", ".condition_sets.mine: the sets are"},
        {"{'condition_sets':{'access_idle':{'kind':'inactivity'}}}", "`activity_source` must be"},
        {"{'condition_sets':{'guest_activity':{'kind':'inactivity'}}}", "`kind` must be"},
        {"{'condition_sets':{'guest_activity':{'kind':'guest_activity','activity_source':'a'}}}",
         "takes no `activity_source`"},
        {"{'stages':[" STAGE("access_idle", "1s", "pause") "]}",
         ".stages[0]: `condition_sets` has no"},
        {"{" SETS ",'stages':[" STAGE("access_idle", "1.5s", "pause") "]}",
         ".stages[0]: `at` must"},
        {"{" SETS ",'stages':[" STAGE("access_idle", "1s", "kill") "]}",
         ".stages[0]: `action` must"},
        {"{" SETS ",'stages':[1]}", ".stages[0]: expected a JSON object"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *input = quoted_json(cases[i][0]), *stored = NULL;
        struct error err;
        assert_int_equal(lifecycle_parse(input, &stored, &err), ERR_INVALID);
        if (!strstr(err.message, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], err.message);
    }
}

static void stages_pass_just_when_they_rise_and_then_survive_a_round_trip(UNUSED void **state)
{
    static const char *const sets[] = {"access_idle", "command_idle", "guest_activity"};
    static const char *const actions[] = {"none", "pause", "suspend", "stop", "delete"};
    uint64_t seed = 1;
    int passed = 0;
    for (int round = 0; round < 3000; round++) {
        AUTO_JSON json_t *input = quoted_json("{" SETS ",'stages':[]}");
        uint64_t last_at[3] = {0}, last_action[3] = {0};
        bool rises = true;
        for (uint64_t count = random_below(&seed, 6); count > 0; count--) {
            uint64_t set = random_below(&seed, 3), at = 1 + random_below(&seed, 6);
            uint64_t action = random_below(&seed, 5);
            rises &= at > last_at[set] && action >= last_action[set];
            last_at[set] = at;
            last_action[set] = action;
            json_array_append_new(json_object_get(input, "stages"),
                                  json_pack("{s:s, s:o, s:s}", "condition_set", sets[set], "at",
                                            json_sprintf("%dm", (int)at), "action",
                                            actions[action]));
        }
        AUTO_JSON json_t *stored = NULL, *again = NULL;
        struct error err;
        assert_int_equal(lifecycle_parse(input, &stored, &err) == 0, rises);
        if (!rises)
            continue;
        passed++;
        AUTO_JSON json_t *rendered = lifecycle_render(stored);
        assert_int_equal(lifecycle_parse(rendered, &again, &err), 0);
        assert_true(json_equal(stored, again));
    }
    assert_in_range(passed, 1000, 2500);
}

static void the_limit_on_stages_is_exact(UNUSED void **state)
{
    AUTO_JSON json_t *input = quoted_json("{" SETS ",'stages':[]}");
    for (int count = 1; count <= LIFECYCLE_STAGES_MAX + 1; count++) {
        json_array_append_new(json_object_get(input, "stages"),
                              json_pack("{s:s, s:o, s:s}", "condition_set", "access_idle", "at",
                                        lifecycle_render_seconds(count), "action", "none"));
        AUTO_JSON json_t *stored = NULL;
        struct error err;
        assert_int_equal(lifecycle_parse(input, &stored, &err) == 0, count <= LIFECYCLE_STAGES_MAX);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_contracts_example_is_stored_in_seconds),
        cmocka_unit_test(a_mistake_is_named_by_its_place),
        cmocka_unit_test(stages_pass_just_when_they_rise_and_then_survive_a_round_trip),
        cmocka_unit_test(the_limit_on_stages_is_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
