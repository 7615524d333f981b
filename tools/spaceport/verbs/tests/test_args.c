#include "verbs/args.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

static const struct syntax exec_like = {TAKES(ENV) | TAKES(DETACH) | TAKES(TIMEOUT), 1, 1, true};

/* Splits the line, which starts with the verb, at its spaces. */
static int parse(char *line, struct args *args, struct error *err)
{
    char *argv[16] = {0};
    int argc = 0;
    while (line && argc < 15)
        argv[argc++] = strsep(&line, " ");
    return args_parse(&exec_like, argc, argv, args, err);
}

static void the_options_of_a_command_are_its_own(UNUSED void **state)
{
    char lines[][48] = {"exec -e A=1 box --env=B ls -d --help",
                        "exec box -eA=1 -e B -- ls -d --help",
                        "exec -eA=1 -e B -- box ls -d --help"};
    for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
        AUTO(args_free) struct args args = {0};
        struct error err;
        assert_int_equal(parse(lines[i], &args, &err), 0);
        assert_int_equal(args.options[OPTION_ENV].count, 2);
        assert_string_equal(args_get(&args, OPTION_ENV), "B");
        assert_null(args_get(&args, OPTION_DETACH));
        assert_string_equal(args.operands.items[0], "box");
        assert_int_equal(args.command.count, 3);
        assert_string_equal(args.command.items[0], "ls");
    }
}

static void mistakes_are_named(UNUSED void **state)
{
    char cases[][2][64] = {
        {"exec --timout=1 box ls", "unknown option --timout; did you mean --timeout?"},
        {"exec --detahc box ls", "unknown option --detahc; did you mean --detach?"},
        {"exec --json box ls", "unknown option --json"},
        {"exec -x box ls", "unknown option -x"},
        {"exec box -e", "--env needs a value"},
        {"exec --detach=yes box ls", "--detach takes no value"},
        {"exec box", "the command to run is missing"},
        {"exec --", "an argument is missing"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO(args_free) struct args args = {0};
        struct error err;
        assert_int_equal(parse(cases[i][0], &args, &err), ERR_INVALID);
        assert_string_equal(err.message, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_options_of_a_command_are_its_own),
        cmocka_unit_test(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
