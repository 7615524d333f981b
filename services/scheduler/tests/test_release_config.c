#include "release_config.h"

#include "base/message.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void every_setting_reaches_the_node(UNUSED void **state)
{
    struct error err;
    AUTO_MESSAGE Node__Release *release = NULL;
    const char *config =
        "{\"version\": 1, \"env\": {\"A\": \"=1\"}, \"user\": \"5:6\", \"labels\": {},"
        " \"workdir\": \"/w\", \"start\": [\"a\", \"\"], \"ready\": [\"b\"],"
        " \"ready_timeout_s\": 7}";
    assert_int_equal(release_from_columns("disk", config, &release, &err), 0);
    assert_string_equal(release->disk_snapshot_id, "disk");
    assert_string_equal(release->defaults->env[0]->value, "=1");
    assert_string_equal(release->defaults->user, "5:6");
    assert_string_equal(release->defaults->workdir, "/w");
    assert_int_equal(release->n_start, 2);
    assert_string_equal(release->ready[0], "b");
    assert_int_equal(release->ready_timeout_s, 7);
}

static void what_cannot_work_is_refused_by_name(UNUSED void **state)
{
    AUTO_FREE char *large = xasprintf("\"user\": \"%50000s\"", "");
    const char *const cases[][2] = {
        {"\"env\": {\"A=B\": \"\"}", "A=B"},
        {"\"env\": {\"A\": 1}", "`env`"},
        {"\"env\": []", "`env`"},
        {"\"workdir\": \"w\"", "`workdir`"},
        {"\"user\": 0", "`user`"},
        {"\"start\": \"a\"", "`start`"},
        {"\"start\": [\"\"]", "`start`"},
        {"\"ready\": [\"a\", 1]", "`ready`"},
        {"\"vcpus\": null", "`vcpus`"},
        {"\"ready_timeout_s\": 601", "`ready_timeout_s`"},
        {"\"memory_mib\": 1", "`memory_mib`"},
        {large, "48 KiB"},
    };
    struct error err;
    Node__Release *release = NULL;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *config = xasprintf("{\"version\": 1, %s}", cases[i][0]);
        assert_int_equal(release_from_columns("disk", config, &release, &err), ERR_INVALID);
        assert_non_null(strstr(err.message, cases[i][1]));
    }
    assert_int_equal(release_from_columns("disk", "{\"version\": 2}", &release, &err), ERR_INVALID);
    assert_null(release);
}

static void a_release_has_1024_variables(UNUSED void **state)
{
    static const int counts[] = {1024, 1025, 30000};
    for (size_t i = 0; i < ARRAY_LEN(counts); i++) {
        AUTO_BUF struct buf config = {0};
        buf_puts(&config, "{\"version\": 1, \"env\": {\"A\": \"\"");
        for (int n = 1; n < counts[i]; n++)
            buf_printf(&config, ", \"A%d\": \"\"", n);
        buf_puts(&config, "}}");
        struct error err;
        AUTO_MESSAGE Node__Release *release = NULL;
        int result = release_from_columns("disk", config.data, &release, &err);
        assert_int_equal(result, i == 0 ? 0 : ERR_INVALID);
        assert_true(result == 0 || strstr(err.message, "1024"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_setting_reaches_the_node),
        cmocka_unit_test(what_cannot_work_is_refused_by_name),
        cmocka_unit_test(a_release_has_1024_variables),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
