#include "base/fs.h"
#include "base/tests/scratch.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static struct error err;

static void a_replaced_file_reads_back_within_its_limit(UNUSED void **state)
{
    assert_int_equal(fs_replace(AT_FDCWD, "file", "old", 3, 0600, FS_CACHED, &err), 0);
    assert_int_equal(fs_replace(AT_FDCWD, "file", "newer", 5, 0666, FS_SYNCED, &err), 0);
    struct stat status;
    assert_int_equal(stat("file", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0666);
    assert_int_not_equal(access("file.tmp", F_OK), 0);

    AUTO_BUF struct buf text = {0};
    assert_int_equal(fs_read(AT_FDCWD, "file", 5, &text, &err), 0);
    assert_string_equal(text.data, "newer");
    assert_int_equal(fs_read(AT_FDCWD, "file", 4, &text, &err), ERR_TOO_LARGE);
    assert_int_equal(fs_read(AT_FDCWD, "/dev/zero", KIB(64), &text, &err), ERR_TOO_LARGE);
    assert_int_equal(fs_read(AT_FDCWD, "none", 5, &text, &err), ERR_NOT_FOUND);
}

static void a_huge_file_is_refused_before_much_of_it_is_read(UNUSED void **state)
{
    AUTO_BUF struct buf text = {0};
    assert_int_equal(fs_replace(AT_FDCWD, "huge", "", 0, 0600, FS_CACHED, &err), 0);
    assert_int_equal(truncate("huge", MIB(40)), 0);
    assert_int_equal(fs_read(AT_FDCWD, "huge", MIB(40) - 1, &text, &err), ERR_TOO_LARGE);
    assert_in_range(text.length, 0, MIB(16));

    AUTO_BUF struct buf whole = {0};
    assert_int_equal(fs_read(AT_FDCWD, "huge", MIB(40), &whole, &err), 0);
    assert_int_equal(whole.length, MIB(40));
}

static void symlinks_lead_nowhere(UNUSED void **state)
{
    assert_int_equal(fs_make_dirs(AT_FDCWD, "outside/kept", 0700, &err), 0);
    assert_int_equal(fs_make_dirs(AT_FDCWD, "tree/a/b", 0700, &err), 0);
    assert_int_equal(symlink("../../outside", "tree/a/link"), 0);

    AUTO_CLOSE int tree_fd = open("tree", O_PATH | O_CLOEXEC);
    AUTO_CLOSE int inner_fd = fs_open_beneath(tree_fd, "a/b", O_RDONLY, 0, &err);
    assert_true(inner_fd >= 0);
    assert_true(fs_open_beneath(tree_fd, "a/link/kept", O_RDONLY, 0, &err) < 0);
    assert_true(fs_open_beneath(tree_fd, "../outside", O_RDONLY, 0, &err) < 0);
    assert_true(fs_open_beneath(tree_fd, scratch, O_RDONLY, 0, &err) < 0);

    assert_int_equal(fs_remove_tree(AT_FDCWD, "tree", &err), 0);
    assert_int_equal(fs_remove_tree(AT_FDCWD, "tree/a", &err), 0);
    assert_int_not_equal(access("tree", F_OK), 0);
    assert_int_equal(access("outside/kept", F_OK), 0);
}

static void no_tree_is_too_deep_to_remove(UNUSED void **state)
{
    AUTO_BUF struct buf path = {0};
    for (int i = 0; i < 500; i++)
        buf_puts(&path, "d/");
    assert_int_equal(fs_make_dirs(AT_FDCWD, path.data, 0700, &err), 0);
    assert_int_equal(fs_remove_tree(AT_FDCWD, "d", &err), 0);
    assert_int_not_equal(access("d", F_OK), 0);
}

static void a_lock_has_one_holder(UNUSED void **state)
{
    int fd = fs_lock(AT_FDCWD, "lock", 0, &err);
    assert_true(fd >= 0);
    assert_int_equal(fs_lock(AT_FDCWD, "lock", 20, &err), ERR_BUSY);
    close_fd(&fd);
    AUTO_CLOSE int again = fs_lock(AT_FDCWD, "lock", 0, &err);
    assert_true(again >= 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replaced_file_reads_back_within_its_limit),
        cmocka_unit_test(a_huge_file_is_refused_before_much_of_it_is_read),
        cmocka_unit_test(symlinks_lead_nowhere),
        cmocka_unit_test(no_tree_is_too_deep_to_remove),
        cmocka_unit_test(a_lock_has_one_holder),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_remove);
}
