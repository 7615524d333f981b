#include "settings/settings.h"

#include <setjmp.h>
#include <stdarg.h>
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_may_carry_a_bom_and_line_ends),
        cmocka_unit_test(what_is_empty_or_anothers_has_its_default),
        cmocka_unit_test(a_bad_value_names_its_setting),
        cmocka_unit_test(help_lists_a_programs_own_settings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
