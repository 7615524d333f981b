#include "hostile_tar.h"

#include "verbs/copy_path.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define ROUNDS 1500
/* The names before this index are inside the first one. */
#define INSIDE_NAMES 12

static void no_archive_harms_anything_outside_the_target(UNUSED void **state)
{
    unsigned seed = 20301;
    int accepted = 0, refused = 0;
    for (int round = 0; round < ROUNDS; round++) {
        uint8_t input[2 + 6 * ENTRY_INPUT_BYTES];
        for (size_t i = 0; i < sizeof(input); i++)
            input[i] = (uint8_t)(rand_r(&seed) >> 8);
        /* Most begin well, or they would not get far. */
        if (round % 8)
            input[2] = input[3] = 0;
        for (size_t i = 6; i < sizeof(input) && round % 4; i += ENTRY_INPUT_BYTES)
            input[i] %= INSIDE_NAMES;
        int result;
        if (!unpack_is_harmless(input, 2 + (size_t)(2 + round % 5) * ENTRY_INPUT_BYTES, &result))
            fail_msg("round %d got out", round);
        accepted += result == 0;
        refused += result < 0;
    }
    assert_true(accepted > ROUNDS / 20 && refused > ROUNDS / 20);
}

static void operands_are_read_as_docker_reads_them(UNUSED void **state)
{
    static const char *const cases[][4] = {
        {"dev:/a/b", "dev", "/a", "b"},
        {"dev:a/b/", "dev", "a", "b"},
        {"dev:", "dev", ".", "."},
        {"dev:/", "dev", "/", "."},
        {"dev:a:b", "dev", ".", "a:b"},
        {"./a:b", "", ".", "a:b"},
        {"a/b:c", "", "a", "b:c"},
        {"a/.", "", "a/.", "."},
        {"a/..", "", "a/..", "."},
        {":a", "", ".", ":a"},
        {"/a", "", "/", "a"},
        {"dev:~", "dev", ".", "."},
        {"dev:~//a/b", "dev", "a", "b"},
        {"dev:./~", "dev", ".", "~"},
        {"dev:~a", "dev", ".", "~a"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO(copy_path_free) struct copy_path path = copy_path_parse(cases[i][0]);
        assert_string_equal(path.sandbox ?: "", cases[i][1]);
        assert_string_equal(path.parent, cases[i][2]);
        assert_string_equal(path.name, cases[i][3]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_archive_harms_anything_outside_the_target),
        cmocka_unit_test(operands_are_read_as_docker_reads_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
