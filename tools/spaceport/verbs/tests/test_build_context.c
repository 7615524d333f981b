/* .dockerignore, and which files a COPY is sent. */
#include "base/text.h"
#include "verbs/build_context.h"
#include "json/json.h"

#include <fnmatch.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static bool covers(const char *rules, const char *path)
{
    AUTO(ignore_free) struct ignore ignore = {0};
    struct error err;
    assert_int_equal(ignore_parse(rules, &ignore, &err), 0);
    return ignore_covers(&ignore, path);
}

static void rules_are_anchored_and_the_last_decides(UNUSED void **state)
{
    const char *const cases[][3] = {
        /* rules, a path that they cover, one that they leave */
        {"node_modules", "node_modules/a/b", "x/node_modules"},
        {"/dist/", "dist", "distant"},
        {"*.log", "a.log", "d/a.log"},
        {"**/*.log", "a.log", "a.logs"},
        {"**/tmp", "a/b/tmp/c", "a/xtmp"},
        {"a/**/z", "a/z", "az"},
        {"a/**", "a/b/c", "a"},
        {"*/t?p", "a/t\xc3\xa9p", "a/b/tmp"},
        {"[a-c]x[^y]", "bxz", "bxy"},
        {"*.md\n!README*.md\nREADME-old.md", "README-old.md", "README.md"},
        {"*\n! src/keep", "src/drop", "src/keep/a"},
        {"\xef\xbb\xbf"
         "a \r\n# b\r\n",
         "a", "# b"},
        {"./x/../a\\*", "a*", "ab"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        if (!covers(cases[i][0], cases[i][1]) || covers(cases[i][0], cases[i][2]))
            fail_msg("%s", cases[i][0]);

    AUTO(ignore_free) struct ignore ignore = {0};
    struct error err;
    assert_int_equal(ignore_parse("a\n[b", &ignore, &err), ERR_INVALID);
    assert_non_null(text_after(err.message, "line 2"));
}

static void without_double_stars_a_rule_is_a_glob(UNUSED void **state)
{
    static const char *const pieces[] = {"a", "b", "*a", "?", "[ab]", "/a", "/*b"};
    unsigned seed = 7;
    for (int round = 0; round < 20000; round++) {
        AUTO_BUF struct buf rule = {0}, path = {0};
        for (int i = 0, count = 1 + rand_r(&seed) % 4; i < count; i++)
            buf_puts(&rule, pieces[rand_r(&seed) % (i ? 7 : 5)]);
        for (int i = 0, count = 1 + rand_r(&seed) % 5; i < count; i++)
            buf_puts(&path, (const char *[]){"a", "b", "/a", "/b"}[rand_r(&seed) % (i ? 4 : 2)]);
        bool matches = fnmatch(rule.data, path.data, FNM_PATHNAME | FNM_LEADING_DIR) == 0;
        if (covers(rule.data, path.data) != matches)
            fail_msg("%s against %s", rule.data, path.data);
    }
}

static void a_copy_is_sent_what_it_can_mean(UNUSED void **state)
{
    struct context_file files[] = {
        {(char *)"a.txt", {.st_mode = S_IFREG}},   {(char *)"link", {.st_mode = S_IFLNK}},
        {(char *)"src", {.st_mode = S_IFDIR}},     {(char *)"src/b.c", {.st_mode = S_IFREG}},
        {(char *)"src/in", {.st_mode = S_IFLNK}},  {(char *)"web", {.st_mode = S_IFDIR}},
        {(char *)"web/c d", {.st_mode = S_IFREG}},
    };
    const char *const cases[][2] = {
        {"*.txt", "1000000"},       {"./src/", "0011100"},
        {"src/*.c", "0011000"},     {".", "1111111"},
        {"\"web/c d\"", "0000011"}, {"web/$NAME", "0000011"},
        {"${NAME}.txt", "1111111"}, {"link/x", "1111111"},
        {"src/in", "1111111"},      {"src/../a.txt", "1111111"},
        {"missing", "0000000"},
    };
    struct context context = {.files = files, .count = ARRAY_LEN(files)};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *sources = json_pack("[s]", cases[i][0]);
        AUTO_FREE bool *chosen = context_choose(&context, sources, '\\');
        for (size_t f = 0; f < context.count; f++)
            if (chosen[f] != (cases[i][1][f] == '1'))
                fail_msg("%s: %s", cases[i][0], files[f].path);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_are_anchored_and_the_last_decides),
        cmocka_unit_test(without_double_stars_a_rule_is_a_glob),
        cmocka_unit_test(a_copy_is_sent_what_it_can_mean),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
