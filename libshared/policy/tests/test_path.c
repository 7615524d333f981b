#include "policy/tests/support.h"

#include "base/text.h"

static struct error err;

static void a_path_gets_its_normal_form(UNUSED void **state)
{
    const char *cases[][2] = {
        {"", "/"},
        {"/", "/"},
        {"/a/b/", "/a/b/"},
        {"/a/./b/../c", "/a/c"},
        {"/a/b/..", "/a/"},
        {"/a/.", "/a/"},
        {"/a/../", "/"},
        {"/%61%7e%3b%c3%a9", "/a~%3B%C3%A9"},
        {"/a b|\xc3\xa9", "/a%20b%7C%C3%A9"},
        {"/.git/a...b/..c;v=1/@x", "/.git/a...b/..c;v=1/@x"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_BUF struct buf out = {0};
        assert_int_equal(path_normalize(cases[i][0], strlen(cases[i][0]), &out, &err), 0);
        assert_string_equal(out.data, cases[i][1]);
    }
}

static void an_ambiguous_path_is_refused(UNUSED void **state)
{
    const char *cases[] = {
        "*",         "a",        "//a",        "/a//",         "/..",       "/a/../..", "/a/%2e%2E",
        "/a/.%2e",   "/a%2fb",   "/a%5Cb",     "/a\\b",        "/%252e",    "/a%00",    "/a%0a",
        "/a\t",      "/a%7f",    "/a%",        "/a%4",         "/%u002e",   "/a/..;/b", "/a/.;x",
        "/a/..%3bx", "/a/..%20", "/a/...",     "/a/..%3f",     "/a/;/b",    "/a#/../b", "/a?",
        "/%c0%ae",   "/%ff",     "/%ef%bc%8e", "/a%ef%bc%8fb", "/%2e/../a",
    };
    AUTO_BUF struct buf out = {0};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        if (path_normalize(cases[i], strlen(cases[i]), &out, &err) != ERR_INVALID)
            fail_msg("%s gave %s", cases[i], out.data);
    assert_int_equal(path_normalize("/a\0b", 4, &out, &err), ERR_INVALID);
    assert_int_equal(out.length, 0);
}

static void a_prefix_is_written_plainly(UNUSED void **state)
{
    const char *cases[] = {"", "a", "/a\\b", "/a?b", "/a#b", "/%61", "/a//b", "/a/./b", "/a/.."};
    AUTO_BUF struct buf out = {0};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        if (path_normalize_prefix(cases[i], strlen(cases[i]), &out, &err) != ERR_INVALID)
            fail_msg("%s gave %s", cases[i], out.data);

    char longest[PATH_PREFIX_MAX + 1] = "/";
    memset(longest + 1, 'a', PATH_PREFIX_MAX);
    assert_int_equal(path_normalize_prefix(longest, PATH_PREFIX_MAX + 1, &out, &err), ERR_INVALID);
    assert_int_equal(path_normalize_prefix(longest, PATH_PREFIX_MAX, &out, &err), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_gets_its_normal_form),
        cmocka_unit_test(an_ambiguous_path_is_refused),
        cmocka_unit_test(a_prefix_is_written_plainly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
