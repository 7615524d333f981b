/* The limits on the directories that /run gets from the image. */
#include "base/fs.h"
#include "base/text.h"
#include "skeleton.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

#include <cmocka.h>

/* Copies `count` chains of `depth` directories. */
static int copy_chains(int count, int depth)
{
    struct error err;
    char root[] = "/tmp/skeleton-XXXXXX";
    assert_non_null(mkdtemp(root));
    AUTO_CLOSE int root_fd = open(root, O_DIRECTORY | O_CLOEXEC);
    AUTO_BUF struct buf path = {0};
    for (int i = 0; i < count; i++) {
        buf_clear(&path);
        buf_printf(&path, "from/%d", i);
        for (int level = 1; level < depth; level++)
            buf_puts(&path, "/d");
        assert_int_equal(fs_make_dirs(root_fd, path.data, 0755, &err), 0);
    }
    assert_int_equal(fs_make_dirs(root_fd, "to", 0755, &err), 0);
    AUTO_CLOSE int from_fd = openat(root_fd, "from", O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int to_fd = openat(root_fd, "to", O_DIRECTORY | O_CLOEXEC);

    int result = skeleton_copy(from_fd, to_fd, &err);
    assert_true(result < 0 || faccessat(to_fd, text_after(path.data, "from/"), F_OK, 0) == 0);
    assert_int_equal(fs_remove_tree(AT_FDCWD, root, &err), 0);
    return result;
}

static void run_gets_1000_directories_of_32_levels(UNUSED void **state)
{
    assert_int_equal(copy_chains(1000, 1), 0);
    assert_int_equal(copy_chains(1001, 1), ERR_TOO_LARGE);
    assert_int_equal(copy_chains(150, 20), ERR_TOO_LARGE);
    assert_int_equal(copy_chains(1, 32), 0);
    assert_int_equal(copy_chains(1, 33), ERR_TOO_LARGE);
    assert_int_equal(copy_chains(1, 300), ERR_TOO_LARGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(run_gets_1000_directories_of_32_levels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
