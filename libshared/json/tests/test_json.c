#include "json/json.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static int parse(const char *text, struct error *err)
{
    AUTO_JSON json_t *value = NULL;
    return json_parse(text, strlen(text), &value, err);
}

static char *nested(int depth, const char *core)
{
    struct buf text = {0};
    for (int i = 0; i < depth; i++)
        buf_puts(&text, i % 2 ? "[" : "{\"a\":");
    buf_puts(&text, core);
    for (int i = depth - 1; i >= 0; i--)
        buf_puts(&text, i % 2 ? "]" : "}");
    return buf_take(&text);
}

static void nesting_stops_exactly_at_the_limit(UNUSED void **state)
{
    struct error err;
    AUTO_FREE char *deepest = nested(JSON_DEPTH_MAX, "\"[[\\\"{{\\\\\"");
    AUTO_FREE char *deeper = nested(JSON_DEPTH_MAX, "[\"\\\\\"]");
    assert_int_equal(parse(deepest, &err), 0);
    assert_int_equal(parse(deeper, &err), ERR_INVALID);
    assert_non_null(strstr(err.message, "nested"));
}

static void items_are_counted_outside_strings(UNUSED void **state)
{
    const char *text = "{\"a,\":[1,\"[,,\"],\"b\":2}";
    AUTO_JSON json_t *value = NULL;
    struct error err;
    assert_int_equal(json_parse_at_most(text, strlen(text), 3, &value, &err), ERR_INVALID);
    assert_int_equal(json_parse_at_most(text, strlen(text), 4, &value, &err), 0);
}

static void a_bom_and_white_space_are_allowed(UNUSED void **state)
{
    struct error err;
    assert_int_equal(parse("\xef\xbb\xbf {\"a\": 1}\r\n", &err), 0);
}

static void ambiguous_input_is_refused(UNUSED void **state)
{
    static const char *const texts[] = {"",
                                        "\xef\xbb\xbf",
                                        "{\"a\":1,\"a\":2}",
                                        "\"\\u0000\"",
                                        "{\"\\u0000\":1}",
                                        "\"\xff\"",
                                        "\"\\ud800\"",
                                        "{} {}",
                                        "9223372036854775808"};
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        assert_int_equal(parse(texts[i], &err), ERR_INVALID);
    json_t *value;
    assert_int_equal(json_parse("1\0", 2, &value, &err), ERR_INVALID);
}

static void errors_do_not_quote_the_input(UNUSED void **state)
{
    struct error err;
    assert_int_equal(parse("{\"password\": hunter}", &err), ERR_INVALID);
    assert_non_null(strstr(err.message, "line 1"));
    assert_null(strstr(err.message, "hunter"));
}

static void any_bytes_become_a_string(UNUSED void **state)
{
    AUTO_JSON json_t *value = json_text("\xc3\xa9\n\xff\xc3");
    assert_string_equal(json_string_value(value), "\xc3\xa9\n\xef\xbf\xbd\xef\xbf\xbd");
    assert_true(json_is_null(json_text(NULL)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nesting_stops_exactly_at_the_limit),
        cmocka_unit_test(items_are_counted_outside_strings),
        cmocka_unit_test(a_bom_and_white_space_are_allowed),
        cmocka_unit_test(ambiguous_input_is_refused),
        cmocka_unit_test(errors_do_not_quote_the_input),
        cmocka_unit_test(any_bytes_become_a_string),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
