/* Passwords and the throttle on requests. */
#include "base/fs.h"
#include "core/password.h"
#include "core/throttle.h"
#include "tests/random.h"

#include <sys/stat.h>

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void a_hash_is_salted_and_matches_only_its_password(UNUSED void **state)
{
    char first[PASSWORD_HASH_SIZE], second[PASSWORD_HASH_SIZE];
    assert_true(password_hash("secret", first) && password_hash("secret", second));
    assert_string_not_equal(first, second);
    assert_true(password_matches("secret", first));
    assert_false(password_matches("Secret", first));
    assert_false(password_matches("secret", NULL));
    first[strlen(first) - 1] = '\0';
    assert_false(password_matches("secret", first));
}

static void a_hash_names_its_own_parameters(UNUSED void **state)
{
    /* The second vector of RFC 7914, cut to our key length. */
    assert_true(password_matches(
        "password", "scrypt$1024$8$16$NaCl$"
                    "fdbabe1c9d3472007856e7190d01e9fe7c6ad7cbc8237830e77376634b373162"));
    static const char *const broken[] = {"",
                                         "scrypt",
                                         "scrypt$2$1",
                                         "scrypt$2$1$1",
                                         "md5$2$1$1$a$b",
                                         "scrypt$3$1$1$a$b",
                                         "scrypt$1073741824$8$1$a$b"};
    for (size_t i = 0; i < ARRAY_LEN(broken); i++)
        assert_false(password_matches("password", broken[i]));
}

static void a_password_file_is_made_once_or_read_as_typed(UNUSED void **state)
{
    char directory[] = "/tmp/password-test-XXXXXX";
    assert_non_null(mkdtemp(directory));
    AUTO_FREE char *path = xasprintf("%s/new/password", directory);
    AUTO_FREE char *made = NULL, *again = NULL, *typed = NULL;
    struct error err;
    struct stat status;
    assert_int_equal(password_from_file(path, &made, &err), 0);
    assert_int_equal(password_from_file(path, &again, &err), 0);
    assert_string_equal(made, again);
    assert_int_equal(strlen(made), 32);
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);

    static const char *const contents[] = {"", " \r\n", "a\nb\n", "\xff\xfe",
                                           "\xef\xbb\xbf two words \r\n"};
    for (size_t i = 0; i < ARRAY_LEN(contents); i++) {
        assert_int_equal(
            fs_replace(AT_FDCWD, path, contents[i], strlen(contents[i]), 0600, FS_CACHED, &err), 0);
        assert_int_equal(password_from_file(path, &typed, &err),
                         i + 1 < ARRAY_LEN(contents) ? ERR_INVALID : 0);
    }
    assert_string_equal(typed, "two words");
    assert_int_equal(fs_remove_tree(AT_FDCWD, directory, &err), 0);
}

static void a_throttle_allows_a_burst_and_then_its_rate(UNUSED void **unused)
{
    for (uint64_t seed = 1; seed <= 20; seed++) {
        AUTO(throttle_free) struct throttle throttle = {0};
        uint64_t state = seed;
        int64_t rate = 1 + (int64_t)random_below(&state, 200), now_us = 0, allowed = 0;
        for (int64_t i = 0; i < 5000; i++) {
            bool is_admitted = throttle_admit(&throttle, "flood", rate, now_us);
            assert_true(is_admitted || i >= rate);
            allowed += is_admitted;
            int64_t earned = now_us / (1000000 / rate);
            assert_true(allowed <= rate + earned + 1 && allowed >= earned);
            now_us += (int64_t)random_below(&state, (uint64_t)(200000 / rate));
        }
        assert_true(throttle_admit(&throttle, "bystander", rate, now_us));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hash_is_salted_and_matches_only_its_password),
        cmocka_unit_test(a_hash_names_its_own_parameters),
        cmocka_unit_test(a_password_file_is_made_once_or_read_as_typed),
        cmocka_unit_test(a_throttle_allows_a_burst_and_then_its_rate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
