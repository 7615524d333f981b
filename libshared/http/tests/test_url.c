#include "base/buf.h"
#include "http/url.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void path_and_query_are_decoded(UNUSED void **state)
{
    AUTO(url_free) struct url url = {0};
    struct error err;
    assert_int_equal(url_parse("/a+b%3Akill?x=1+%26%3d=&&flag&x=2&%C3%A9=%0A", &url, &err), 0);
    assert_string_equal(url.path, "/a+b:kill");
    assert_int_equal(url.param_count, 4);
    assert_string_equal(url_param(&url, "x"), "1 &==");
    assert_string_equal(url_param(&url, "flag"), "");
    assert_string_equal(url_param(&url, "\xc3\xa9"), "\n");
    assert_null(url_param(&url, "y"));
}

static void an_absolute_target_gives_its_path(UNUSED void **state)
{
    AUTO(url_free) struct url with_path = {0}, without = {0};
    struct error err;
    assert_int_equal(url_parse("HTTP://example.test:80/a?b=c", &with_path, &err), 0);
    assert_string_equal(with_path.path, "/a");
    assert_int_equal(url_parse("http://example.test?b=/c", &without, &err), 0);
    assert_string_equal(without.path, "/");
    assert_string_equal(url_param(&without, "b"), "/c");
}

static void malformed_targets_are_refused(UNUSED void **state)
{
    static const char *const targets[] = {"",     "*",     "a/b",     "/%",     "/%4",
                                          "/%zz", "/%00",  "/?a=%00", "/a%2Fb", "/%0a",
                                          "/%ff", "/?%c3", "/#a",     "/a b",   "/\xc3\xa9"};
    struct url url;
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(targets); i++)
        assert_int_equal(url_parse(targets[i], &url, &err), ERR_INVALID);

    AUTO_BUF struct buf many = {0};
    buf_puts(&many, "/?");
    for (int i = 0; i <= URL_PARAMS_MAX; i++)
        buf_puts(&many, "a&");
    assert_int_equal(url_parse(many.data, &url, &err), ERR_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(path_and_query_are_decoded),
        cmocka_unit_test(an_absolute_target_gives_its_path),
        cmocka_unit_test(malformed_targets_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
