#include "account.h"

#include "base/buf.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static int parse(const char *passwd, const char *group, const char *name, struct account *ret)
{
    AUTO_FREE char *passwd_copy = passwd ? xstrdup(passwd) : NULL;
    AUTO_FREE char *group_copy = group ? xstrdup(group) : NULL;
    struct error err;
    return account_parse(passwd_copy, group_copy, name, ret, &err);
}

static void a_user_gets_each_of_its_groups_once(UNUSED void **state)
{
    AUTO(account_free) struct account account = {0};
    assert_int_equal(parse("users:x:1:1::/a:/b\nuser:x:1000:100:A User:/home/user:/bin/bash\n",
                           "own:x:100:user\nsudo:x:27:a,user\nnear:x:5:users\nuser:x:6:\n"
                           "again:x:27:user",
                           "user", &account),
                     0);
    assert_int_equal(account.uid, 1000);
    assert_string_equal(account.home, "/home/user");
    assert_string_equal(account.shell, "/bin/bash");
    assert_int_equal(account.group_count, 2);
    assert_int_equal(account.groups[0], 100);
    assert_int_equal(account.groups[1], 27);
}

static void a_uid_names_its_account(UNUSED void **state)
{
    const char *passwd = "near:x:70:7::/:\nuser:x:7:8::/:\n";
    AUTO(account_free) struct account account = {0};
    assert_int_equal(parse(passwd, "sudo:x:27:user\n", "7", &account), 0);
    assert_string_equal(account.name, "user");
    assert_int_equal(account.group_count, 2);
}

static void users_are_read_as_in_a_dockerfile(UNUSED void **state)
{
    const char *passwd = "app:x:7:8::/app:\n", *group = "staff:x:50:\nsudo:x:27:app\n";
    static const struct {
        const char *name, *home;
        unsigned uid, gid, group_count;
    } cases[] = {
        {"app:staff", "/app", 7, 50, 1}, {"7:99", "/app", 7, 99, 1},
        {"app:", "/app", 7, 8, 2},       {"8", "/", 8, 0, 1},
        {"8:staff", "/", 8, 50, 1},      {"app:root", "/app", 7, 0, 1},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO(account_free) struct account account = {0};
        assert_int_equal(parse(passwd, group, cases[i].name, &account), 0);
        assert_string_equal(account.home, cases[i].home);
        assert_int_equal(account.uid, cases[i].uid);
        assert_int_equal(account.groups[0], cases[i].gid);
        assert_int_equal(account.group_count, cases[i].group_count);
    }
    const char *wrong[] = {"app:nobody", "nobody:staff", "4294967295", "7:4294967295", "-1", ":7"};
    for (size_t i = 0; i < ARRAY_LEN(wrong); i++) {
        struct account account;
        assert_int_equal(parse(passwd, group, wrong[i], &account), ERR_INVALID);
    }
}

static void files_edited_by_hand_work(UNUSED void **state)
{
    AUTO(account_free) struct account account = {0};
    assert_int_equal(parse("\xef\xbb\xbf user:x:7:8::: \r\n", "#g:x:1:user\r\ng:x:9:a, user \r\n",
                           "user", &account),
                     0);
    assert_string_equal(account.home, "/");
    assert_string_equal(account.shell, "/bin/sh");
    assert_int_equal(account.group_count, 2);
    assert_int_equal(account.groups[1], 9);
}

static void a_malformed_line_never_means_root(UNUSED void **state)
{
    const char *lines[] = {"user:x::::/:",
                           "user:x:-1:0::/:",
                           "user:x:4294967295:1::/:",
                           "user:x:4294967296:1::/:",
                           "user:x:1:1",
                           "user:x:1:1::/::",
                           "user"};
    for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
        struct account account;
        assert_int_equal(parse(lines[i], "", "user", &account), ERR_INVALID);
    }
}

static void root_needs_no_files(UNUSED void **state)
{
    AUTO(account_free) struct account account = {0};
    assert_int_equal(parse(NULL, NULL, "user", &account), ERR_INVALID);
    assert_int_equal(parse(NULL, NULL, "root", &account), 0);
    assert_int_equal(account.uid, 0);
    assert_string_equal(account.home, "/root");
}

static void groups_beyond_the_limit_are_left_out(UNUSED void **state)
{
    AUTO_BUF struct buf group = {0};
    for (int gid = 0; gid < 2 * ACCOUNT_GROUPS_MAX; gid++)
        buf_printf(&group, "g:x:%d:root\n", gid);
    AUTO(account_free) struct account account = {0};
    assert_int_equal(parse(NULL, group.data, "root", &account), 0);
    assert_int_equal(account.group_count, ACCOUNT_GROUPS_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_user_gets_each_of_its_groups_once),
        cmocka_unit_test(a_uid_names_its_account),
        cmocka_unit_test(users_are_read_as_in_a_dockerfile),
        cmocka_unit_test(files_edited_by_hand_work),
        cmocka_unit_test(a_malformed_line_never_means_root),
        cmocka_unit_test(root_needs_no_files),
        cmocka_unit_test(groups_beyond_the_limit_are_left_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
