#include "base/mem.h"
#include "base/text.h"
#include "dialect/instant.h"
#include "tests/random.h"

#include <setjmp.h>
#include <stdarg.h>
#include <time.h>

#include <cmocka.h>

static void only_whole_instants_with_an_offset_pass(UNUSED void **state)
{
    static const char *const good[] = {"2030-01-31T12:00:00Z", "2028-02-29t23:59:59.123456789z",
                                       "0001-01-01T00:00:00-15:59", "2030-01-31T12:00:00.5+02:00"};
    static const char *const bad[] = {"",
                                      "now",
                                      "2030-01-31",
                                      "2030-01-31T12:00:00",
                                      "2030-01-31T24:00:00Z",
                                      "2030-01-31T12:00:00.Z",
                                      "0000-01-31T12:00:00Z",
                                      "2030-01-31T12:00:00Z ",
                                      "2030-1-31T12:00:00Z",
                                      "2030-01-31T12:00:00+16:00",
                                      "2030-01-31T12:00:00+02"};
    for (size_t i = 0; i < ARRAY_LEN(good); i++)
        assert_true(instant_is_valid(good[i]));
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_false(instant_is_valid(bad[i]));
}

static void a_date_passes_if_the_calendar_has_it(UNUSED void **state)
{
    uint64_t seed = 1;
    for (int i = 0; i < 20000; i++) {
        int year = 1896 + (int)random_below(&seed, 210), month = (int)random_below(&seed, 14);
        int day = (int)random_below(&seed, 33);
        char text[32];
        text_format(text, sizeof(text), "%d-%02d-%02dT00:00:00Z", year, month, day);
        struct tm fields = {.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day};
        timegm(&fields);
        assert_int_equal(instant_is_valid(text),
                         fields.tm_mon == month - 1 && fields.tm_mday == day);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_whole_instants_with_an_offset_pass),
        cmocka_unit_test(a_date_passes_if_the_calendar_has_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
