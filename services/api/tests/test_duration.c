#include "base/mem.h"
#include "dialect/duration.h"
#include "tests/random.h"

#include <inttypes.h>

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void durations_round_up_to_milliseconds(UNUSED void **state)
{
    static const struct {
        const char *text;
        int64_t ms;
    } cases[] = {
        {"45s", 45000},
        {"0.25s", 250},
        {"2.5h", 9000000},
        {"1.0000000001m", 60001},
        {"0.000000001s", 1},
        {"1.500000000000000000000s", 1500},
        {"999999999.99999999999d", INT64_C(86400000000000000)},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        int64_t ms = 0;
        assert_true(duration_parse(cases[i].text, &ms));
        assert_int_equal(ms, cases[i].ms);
    }
}

static void other_forms_are_refused(UNUSED void **state)
{
    static const char *const texts[] = {"",
                                        "s",
                                        "5",
                                        "0s",
                                        "0.0h",
                                        "-1s",
                                        "+1s",
                                        "5ms",
                                        "1h30m",
                                        " 1s",
                                        "1 s",
                                        "1S",
                                        ".5s",
                                        "1.s",
                                        "1e3s",
                                        "1000000000s",
                                        "0.0000000001s",
                                        "0.00000000001m",
                                        "0.000000000001d",
                                        "1.5000000000000000000000s"};
    int64_t ms;
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        if (duration_parse(texts[i], &ms))
            fail_msg("accepted \"%s\"", texts[i]);
}

static void any_count_of_milliseconds_survives_being_written(UNUSED void **state)
{
    uint64_t seed = 1;
    for (int i = 0; i < 10000; i++) {
        uint64_t ms = 1 + random_below(&seed, UINT64_C(999999999999) >> (i % 36));
        AUTO_FREE char *text = xasprintf("%" PRIu64 ".%03" PRIu64 "s", ms / 1000, ms % 1000);
        int64_t parsed = 0;
        assert_true(duration_parse(text, &parsed));
        assert_int_equal(parsed, ms);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_round_up_to_milliseconds),
        cmocka_unit_test(other_forms_are_refused),
        cmocka_unit_test(any_count_of_milliseconds_survives_being_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
