#include "settings/settings.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

static struct error err;

static int load_with(const char *name, const char *value, unsigned programs)
{
    clearenv();
    setenv(name, value, 1);
    return settings_load(programs, &err);
}

static void values_may_carry_a_bom_and_line_ends(UNUSED void **state)
{
    assert_int_equal(load_with("SPACE_WARM_POOL_SIZE", "\xef\xbb\xbf 12 \r\n", FOR_SCHEDULER), 0);
    assert_int_equal(settings.warm_pool_size, 12);
    assert_int_equal(load_with("SPACE_ALLOW_EMULATION", "Yes\r", FOR_VM_MANAGER), 0);
    assert_true(settings.allow_emulation);
}

static void what_is_empty_or_anothers_has_its_default(UNUSED void **state)
{
    assert_int_equal(load_with("SPACE_LOG_LEVEL", " ", FOR_API), 0);
    assert_string_equal(settings.log_level, "info");
    assert_int_equal(load_with("SPACE_ALLOW_EMULATION", "nonsense", FOR_API), 0);
    assert_false(settings.allow_emulation);
}

static void a_bad_value_names_its_setting(UNUSED void **state)
{
    const char *bad[][2] = {
        {"SPACE_WARM_POOL_SIZE", "1001"},   {"SPACE_DEFAULT_VCPUS", "0"},
        {"SPACE_LOG_LEVEL", "info|warn"},   {"SPACE_POOL_DIR", "relative"},
        {"SPACE_ALLOW_EMULATION", "maybe"}, {"SPACE_API_ADDRESS", "8080"},
    };
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        assert_int_equal(load_with(bad[i][0], bad[i][1], FOR_SERVICES), ERR_INVALID);
        assert_non_null(strstr(err.message, bad[i][0]));
        assert_non_null(strstr(err.message, "expected"));
    }
}

static void help_lists_a_programs_own_settings(UNUSED void **state)
{
    AUTO_BUF struct buf help = {0};
    settings_help(FOR_STORE, &help);
    assert_non_null(strstr(help.data, "SPACE_POOL_DIR"));
    assert_null(strstr(help.data, "SPACE_DATABASE_URL"));
}

static int load_number(const char *name, int64_t number)
{
    AUTO_FREE char *text = xasprintf("%" PRId64, number);
    return load_with(name, text, settings_readers(name));
}

static void each_number_is_taken_in_its_documented_range_alone(UNUSED void **state)
{
    AUTO_BUF struct buf table = {0};
    settings_markdown(&table);
    size_t count = 0;
    for (char *rest = table.data, *row; (row = strsep(&rest, "\n"));) {
        char name[64], low_text[24], high_text[24];
        if (sscanf(row, "| `%63[^`]` | %*[^|]| %23[0-9] to %23[0-9]", name, low_text, high_text) !=
            3)
            continue;
        int64_t low = strtoll(low_text, NULL, 10), high = strtoll(high_text, NULL, 10);
        assert_int_equal(load_number(name, low), 0);
        assert_int_equal(load_number(name, high), 0);
        const int64_t beyond[] = {low - 1, high + 1, low + (INT64_C(1) << 32), INT64_MAX};
        for (size_t i = 0; i < ARRAY_LEN(beyond); i++) {
            assert_int_equal(load_number(name, beyond[i]), ERR_INVALID);
            assert_non_null(strstr(err.message, high_text));
        }
        assert_int_equal(load_with(name, "18446744073709551744", settings_readers(name)),
                         ERR_INVALID);
        count++;
    }
    assert_true(count > 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_may_carry_a_bom_and_line_ends),
        cmocka_unit_test(what_is_empty_or_anothers_has_its_default),
        cmocka_unit_test(a_bad_value_names_its_setting),
        cmocka_unit_test(help_lists_a_programs_own_settings),
        cmocka_unit_test(each_number_is_taken_in_its_documented_range_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
