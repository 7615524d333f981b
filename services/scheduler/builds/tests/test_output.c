#include "output.h"

#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void collect(const char *line, void *lines)
{
    buf_printf(lines, "%s|", line);
}

static char *lines_of(const char *text, size_t piece_bytes)
{
    struct output output = {0};
    struct buf lines = {0};
    for (size_t at = 0, length = strlen(text); at < length; at += piece_bytes)
        output_add(&output, text + at, MIN(piece_bytes, length - at), collect, &lines);
    output_end(&output, collect, &lines);
    return buf_take(&lines);
}

static void output_becomes_plain_lines_however_it_is_cut(UNUSED void **state)
{
    const char *const cases[][2] = {
        {"a\n\nb", "a||b|"},
        {"a\r\nb\r\n", "a|b|"},
        {"10%\r50%\r100%\n", "100%|"},
        {"\x1b[1;31mred\x1b[0m\tx\n", "red x|"},
        {"caf\xc3\xa9 \xff\a\n", "caf\xc3\xa9 ??|"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        for (size_t piece_bytes = 1; piece_bytes <= strlen(cases[i][0]); piece_bytes++) {
            AUTO_FREE char *lines = lines_of(cases[i][0], piece_bytes);
            assert_string_equal(lines, cases[i][1]);
        }
    }
}

static void a_long_line_is_cut_between_characters(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0};
    for (int i = 0; i < OUTPUT_LINE_MAX_BYTES; i++)
        buf_puts(&text, "\xe2\x82\xac");
    AUTO_FREE char *lines = lines_of(text.data, 100);
    assert_null(strchr(lines, '?'));
    assert_int_equal(strlen(lines), text.length + 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(output_becomes_plain_lines_however_it_is_cut),
        cmocka_unit_test(a_long_line_is_cut_between_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
