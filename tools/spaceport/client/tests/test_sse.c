#include "transcribe.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

/* However the text is cut into pieces. */
static void expect_events(const char *text, const char *events)
{
    for (size_t step = 1; step <= strlen(text); step++) {
        AUTO_BUF struct buf seen = {0};
        assert_int_equal(transcribe(text, strlen(text), step, &seen), 0);
        assert_string_equal(buf_text(&seen), events);
    }
}

static void events_carry_their_own_id(UNUSED void **state)
{
    expect_events("event: a\ndata: one\nid: 7\n\ndata:two\n\nid: 8\n\ndata:  three\n\n",
                  "[7|one][|two][| three]");
}

static void every_line_ending_and_a_bom_work(UNUSED void **state)
{
    expect_events("\xef\xbb\xbf"
                  "data: a\r\ndata: b\r\n\r\ndata: c\r\rdata\n\n",
                  "[|a\nb][|c][|]");
}

static void comments_and_unknown_fields_are_skipped(UNUSED void **state)
{
    expect_events(": keep-alive\n\nretry: 5\ndatabase: no\ndata: yes\n\n", "[|yes]");
}

static void an_unfinished_event_is_not_delivered(UNUSED void **state)
{
    expect_events("data: whole\n\nid: 9\ndata: half\n", "[|whole]");
}

static void oversized_lines_and_events_are_refused(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf seen = {0};
    while (text.length <= 2 * SSE_MAX_BYTES)
        buf_printf(&text, "data: %01000d\n", 0);
    assert_int_equal(transcribe(text.data, text.length, 4096, &seen), ERR_TOO_LARGE);
    memset(text.data, 'x', text.length);
    assert_int_equal(transcribe(text.data, text.length, 4096, &seen), ERR_TOO_LARGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(events_carry_their_own_id),
        cmocka_unit_test(every_line_ending_and_a_bom_work),
        cmocka_unit_test(comments_and_unknown_fields_are_skipped),
        cmocka_unit_test(an_unfinished_event_is_not_delivered),
        cmocka_unit_test(oversized_lines_and_events_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
