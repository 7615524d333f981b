#include "base/shell.h"
#include "options.h"
#include "process.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static int parse(const char *first, const char *second, struct options *ret, struct error *err)
{
    char *argv[] = {"up", (char *)first, (char *)second};
    return options_parse(second ? 3 : 2, argv,
                         OPTION_DIR | OPTION_PORT | OPTION_POOL_SIZE | OPTION_TIMEOUT, ret, err);
}

static void sizes_are_powers_of_1024(UNUSED void **state)
{
    static const struct {
        const char *text;
        uint64_t mib;
    } cases[] = {{"1G", 1024}, {"1536M", 1536}, {"3gb", 3072}, {"2TiB", 2097152}};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err;
        struct options options = {0};
        assert_int_equal(parse("--pool-size", cases[i].text, &options, &err), 0);
        assert_int_equal(options.pool_bytes, cases[i].mib << 20);
    }
}

static void an_error_names_what_is_wrong(UNUSED void **state)
{
    static const char *const cases[][3] = {
        {"--pool-size", "50", "M, G or T"},
        {"--pool-size", "1.5G", "whole number"},
        {"--pool-size", "1023M", "from 1G"},
        {"--pool-size", "17179869185G", "to 1024T"},
        {"--port", "65536", "--port must be"},
        {"--port=0", NULL, "--port must be"},
        {"--timeout", "5m", "from 1 to 86400 seconds"},
        {"--timeout", "0", "from 1 to 86400 seconds"},
        {"--dir", NULL, "--dir needs a value"},
        {"--dir=", NULL, "--dir needs a value"},
        {"--directory", "x", "unknown option --directory"},
        {"--prot", "1", "did you mean --port?"},
        {"--", "stray", "unexpected argument 'stray'"},
        {"--json", NULL, "unknown option --json"},
        {"stray", NULL, "unexpected argument 'stray'"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err = {0};
        struct options options;
        assert_int_equal(parse(cases[i][0], cases[i][1], &options, &err), ERR_INVALID);
        assert_non_null(strstr(err.message, cases[i][2]));
    }
}

static void one_operand_stands_anywhere_and_help_excuses_it(UNUSED void **state)
{
    const unsigned allowed = OPTION_BACKUP | OPTION_DETACH | OPTION_DIR;
    struct error err;
    struct options options = {0};
    char *argv[] = {"restore", "-d", "one", "--dir=a", "two"};
    assert_int_equal(options_parse(4, argv, allowed, &options, &err), 0);
    assert_true(options.detach);
    assert_string_equal(options.backup, "one");
    assert_string_equal(options.dir, "a");
    assert_int_equal(options_parse(5, argv, allowed, &options, &err), ERR_INVALID);
    assert_int_equal(options_parse(2, argv, allowed, &options, &err), ERR_INVALID);

    char *help[] = {"restore", "-h", "--unknown"};
    assert_int_equal(options_parse(3, help, allowed, &options, &err), 0);
    assert_true(options.help);
}

static void a_shell_reads_back_any_quoted_text(UNUSED void **state)
{
    static const char alphabet[] = "a/'\"\\ \n\t$`!*?~#;&|(){}=-\xc3\xa9";
    unsigned seed = 1;
    AUTO_BUF struct buf script = {0};
    AUTO_BUF struct buf expected = {0};
    for (int round = 0; round < 500; round++) {
        char text[12] = "";
        for (int i = rand_r(&seed) % (int)sizeof(text) - 1; i >= 0; i--)
            text[i] = alphabet[(size_t)rand_r(&seed) % (sizeof(alphabet) - 1)];
        buf_puts(&script, "printf '<%s>' ");
        shell_quote(text, &script);
        buf_puts(&script, "\n");
        buf_printf(&expected, "<%s>", text);
    }
    struct error err;
    AUTO_COMMAND struct command shell = {0};
    AUTO_BUF struct buf output = {0};
    WORDS_ADD(&shell.args, "/bin/sh");
    assert_int_equal(command_run(&shell, buf_text(&script), 60000, &output, &err), 0);
    assert_string_equal(buf_text(&output), buf_text(&expected));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_powers_of_1024),
        cmocka_unit_test(an_error_names_what_is_wrong),
        cmocka_unit_test(one_operand_stands_anywhere_and_help_excuses_it),
        cmocka_unit_test(a_shell_reads_back_any_quoted_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
