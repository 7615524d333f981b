#include "verbs/escape.h"
#include "verbs/screen.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void escapes_count_only_at_the_start_of_a_line(UNUSED void **state)
{
    static const struct {
        const char *typed, *passed;
        enum escape_request request;
    } cases[] = {
        {"~.x", "", ESCAPE_DISCONNECT},      {"ls\r~.", "ls\r", ESCAPE_DISCONNECT},
        {"\n~d", "\n", ESCAPE_DETACH},       {"cd ~.", "cd ~.", ESCAPE_NONE},
        {"~~.", "~.", ESCAPE_NONE},          {"~/bin", "~/bin", ESCAPE_NONE},
        {"~\r~.", "~\r", ESCAPE_DISCONNECT},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct escape escape = {.may_detach = true};
        AUTO_BUF struct buf passed = {0};
        enum escape_request request = ESCAPE_NONE;
        for (const char *key = cases[i].typed; *key && !request; key++)
            request = escape_filter(&escape, key, 1, &passed);
        assert_int_equal(request, cases[i].request);
        assert_string_equal(buf_text(&passed), cases[i].passed);
    }
    AUTO_BUF struct buf passed = {0};
    assert_int_equal(escape_filter(&(struct escape){0}, "~d", 2, &passed), ESCAPE_NONE);
    assert_string_equal(buf_text(&passed), "~d");
}

static void only_modes_that_were_left_changed_are_undone(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"plain \033[1049h \033[31m", ""},
        {"\033[?1049h\033[?25l\033[?25h\033[?1049l", ""},
        {"\033[?1049;1000h\033[?1000l\033[?25l", "\033[?1049l\033[?25h\033[m\033>"},
        {"\033[?4294968345h", ""},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct screen screen = {0};
        for (const char *c = cases[i][0]; *c; c++)
            screen_watch(&screen, c, 1);
        char reset[SCREEN_RESET_MAX_BYTES] = "";
        assert_int_equal(screen_reset(&screen, reset), strlen(cases[i][1]));
        assert_string_equal(reset, cases[i][1]);
    }
    char all[SCREEN_RESET_MAX_BYTES];
    assert_true(screen_reset(&(struct screen){.changed = UINT32_MAX}, all) < sizeof(all));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(escapes_count_only_at_the_start_of_a_line),
        cmocka_unit_test(only_modes_that_were_left_changed_are_undone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
