#include "verbs/units.h"

#include "base/mem.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

static uint64_t size_of(const char *text)
{
    uint64_t mib = 0;
    struct error err;
    return units_parse_size(text, &mib, &err) == 0 ? mib : 0;
}

static void sizes_take_units_and_round_up(UNUSED void **state)
{
    assert_int_equal(size_of("512"), 512);
    assert_int_equal(size_of("512m"), 512);
    assert_int_equal(size_of("1G"), 1024);
    assert_int_equal(size_of("1.5GiB"), 1536);
    assert_int_equal(size_of(".3gb"), 308);
    assert_int_equal(size_of("2T"), 2097152);
}

static void malformed_sizes_are_refused(UNUSED void **state)
{
    const char *texts[] = {"",    "G",   "0",    "0.0G", "-1G",  "+1",
                           "1.G", "1e3", "0x10", "1GG",  "1,5G", "18446744073709551617"};
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        assert_int_equal(size_of(texts[i]), 0);
}

static void a_printed_size_can_be_typed_back(UNUSED void **state)
{
    for (uint64_t mib = 1; mib <= 131072; mib++) {
        char text[32];
        units_format_size(mib, text, sizeof(text));
        assert_int_equal(size_of(text), mib);
    }
}

static void durations_become_seconds(UNUSED void **state)
{
    const char *cases[][2] = {
        {"30", "30.000s"}, {"250ms", "0.250s"}, {"1.5m", "90.000s"}, {"1d", "86400.000s"}};
    char out[DURATION_SIZE];
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_int_equal(units_parse_duration(cases[i][0], out, &err), 0);
        assert_string_equal(out, cases[i][1]);
    }
    assert_int_equal(units_parse_duration("0", out, &err), ERR_INVALID);
    assert_int_equal(units_parse_duration("1h30m", out, &err), ERR_INVALID);
    assert_int_equal(units_parse_duration("999999d", out, &err), ERR_INVALID);
}

static void signals_go_by_name_or_number(UNUSED void **state)
{
    const char *texts[] = {"15", "TERM", "sigterm"};
    struct error err;
    int number = 0;
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        number = 0;
        assert_int_equal(units_parse_signal(texts[i], &number, &err), 0);
        assert_int_equal(number, 15);
    }
    assert_int_equal(units_parse_signal("0", &number, &err), ERR_INVALID);
    assert_int_equal(units_parse_signal("65", &number, &err), ERR_INVALID);
    assert_int_equal(units_parse_signal("SIG", &number, &err), ERR_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_take_units_and_round_up),
        cmocka_unit_test(malformed_sizes_are_refused),
        cmocka_unit_test(a_printed_size_can_be_typed_back),
        cmocka_unit_test(durations_become_seconds),
        cmocka_unit_test(signals_go_by_name_or_number),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
