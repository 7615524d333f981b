#include "base/tests/scratch.h"
#include "base/text.h"
#include "logs.h"
#include "state.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static int locate_with_config(const char *text, struct stack *stack, struct error *err)
{
    assert_int_equal(fs_replace(AT_FDCWD, "stack.json", text, strlen(text), 0644, FS_CACHED, err),
                     0);
    return stack_locate(".", stack, err);
}

static void every_spelling_of_a_directory_is_one_stack(UNUSED void **state)
{
    struct error err;
    struct stack before, after;
    assert_int_equal(stack_locate("a/b", &before, &err), 0);
    assert_int_equal(fs_make_dirs(AT_FDCWD, "a/b", 0755, &err), 0);
    assert_int_equal(symlink("a", "link"), 0);
    const char *spellings[] = {"a/b", "./a//b/", "link/b", "a/b/../b/.", before.dir};
    for (size_t i = 0; i < ARRAY_LEN(spellings); i++) {
        assert_int_equal(stack_locate(spellings[i], &after, &err), 0);
        assert_string_equal(after.run_dir, before.run_dir);
    }
    assert_int_equal(stack_locate("a/c", &after, &err), 0);
    assert_string_not_equal(after.run_dir, before.run_dir);
}

static void a_config_survives_an_editor(UNUSED void **state)
{
    struct error err;
    struct stack stack;
    assert_int_equal(locate_with_config("\xef\xbb\xbf {\"version\": 1, \"id\": \"ab\",\r\n"
                                        "\"uid_base\": 1879048192, \"api_port\": 1,\r\n"
                                        "\"data_port\": 65535} \r\n",
                                        &stack, &err),
                     0);
    assert_true(stack.has_config);
    assert_int_equal(stack.config.data_port, 65535);
}

static void a_bad_config_is_refused_by_name(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"", "malformed JSON"},
        {"[]", "\"version\""},
        {"{\"version\": 2}", "later release"},
        {"{\"version\": 1, \"id\": \"../x\"}", "\"id\""},
        {"{\"version\": 1, \"id\": \"a\", \"api_port\": 70000}", "\"api_port\""},
        {"{\"version\": 1, \"id\": \"a\", \"api_port\": 1, \"data_port\": 2, \"uid_base\": 0}",
         "\"uid_base\""},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err;
        struct stack stack;
        assert_int_equal(locate_with_config(cases[i][0], &stack, &err), ERR_PROTOCOL);
        assert_non_null(strstr(err.message, "stack.json"));
        assert_non_null(strstr(err.message, cases[i][1]));
    }
}

static void a_full_log_is_moved_aside_under_its_writer(UNUSED void **state)
{
    struct error err;
    AUTO_CLOSE int log = logs_open(AT_FDCWD, "api", &err);
    assert_int_equal(ftruncate(log, LOG_MAX_BYTES - 1), 0);
    assert_int_equal(logs_rotate(AT_FDCWD, "api", &err), 0);
    assert_false(path_exists("api.log.1"));

    assert_int_equal(write(log, "old\n", 4), 4);
    assert_int_equal(logs_rotate(AT_FDCWD, "api", &err), 0);
    assert_int_equal(write(log, "new\x1b\n", 5), 5);
    struct stat older;
    assert_int_equal(stat("api.log.1", &older), 0);
    assert_int_equal(older.st_size, LOG_MAX_BYTES + 3);
    AUTO_BUF struct buf tail = {0};
    logs_tail(AT_FDCWD, "api", LOG_MAX_BYTES, &tail);
    assert_string_equal(buf_text(&tail), "    new?\n");
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_remove)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(every_spelling_of_a_directory_is_one_stack),
        IN_SCRATCH(a_config_survives_an_editor),
        IN_SCRATCH(a_bad_config_is_refused_by_name),
        IN_SCRATCH(a_full_log_is_moved_aside_under_its_writer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
