#include "watches/directory.h"
#include "watches/globs.h"
#include "watches/journal.h"
#include "watches/tree.h"

#include "base/fs.h"
#include "base/text.h"
#include "guest/link.h"
#include "loop/loop.h"

#include <fts.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static void globs_choose_as_documented(UNUSED void **state)
{
    static const struct {
        char *pattern;
        const char *path;
        bool matches;
    } cases[] = {
        {"*.c", "/root/a/b.c", true},       {"*.c", "/root/a/b.cc", false},
        {"build", "/root/a/build/x", true}, {"build/", "/root/a/build/x", true},
        {"root", "/root/a", false},         {"a/*.c", "/root/a/b.c", true},
        {"a/*.c", "/root/x/a/b.c", false},  {"a/*.c", "/root/a/x/b.c", false},
        {"a/**/*.c", "/root/a/b.c", true},  {"a/**/*.c", "/root/a/x/y/b.c", true},
        {"**/a/b", "/root/a/a/b", true},    {"/root/a", "/root/a/b", true},
        {"/a", "/root/a", false},           {"[ab]?", "/root/bx", true},
        {"*", "/root/.hidden", true},       {"", "/root/a", false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        if (globs_match(&cases[i].pattern, 1, cases[i].path, cases[i].path + strlen("/root/")) !=
            cases[i].matches)
            fail_msg("%s against %s", cases[i].pattern, cases[i].path);
}

static void network_and_fuse_mounts_are_told_by_their_device(UNUSED void **state)
{
    static const char mounts[] = "21 1 0:2 / /fuse\\040-\\040nfs rw - tmpfs nfs rw\n"
                                 "22 1 0:21 / /a rw shared:1 - fuse.sshfs host: rw\n"
                                 "23 1 0:22 / /b rw - nfs4 host:/ rw\n";
    assert_false(directory_is_remote(mounts, 0, 2));
    assert_true(directory_is_remote(mounts, 0, 21));
    assert_true(directory_is_remote(mounts, 0, 22));
    assert_false(directory_is_remote(mounts, 0, 23));
}

static void the_journal_agrees_with_a_model(UNUSED void **state)
{
    int64_t model[50][6] = {0};
    struct journal journal;
    journal_init(&journal);
    unsigned seed = 7;
    for (int64_t stamp = 1; stamp <= 2000; stamp++) {
        int path = rand_r(&seed) % 50, kind = rand_r(&seed) % 6;
        AUTO_FREE char *name = xasprintf("%d", path);
        journal_note(&journal, name, (uint32_t)path, kind, stamp);
        model[path][kind] = stamp;

        int64_t after = stamp - rand_r(&seed) % MIN(stamp, 200), previous = after;
        size_t count;
        uint32_t kinds[50] = {0};
        AUTO_FREE Guest__ChangedFile *files = journal_list(&journal, after, &count);
        for (size_t i = 0; i < count; previous = files[i++].stamp) {
            assert_true(files[i].stamp > previous);
            kinds[files[i].root] = files[i].kinds;
        }
        for (path = 0; path < 50; path++)
            for (kind = 0; kind < 6; kind++)
                assert_int_equal(kinds[path] >> kind & 1, model[path][kind] > after);
    }
    journal_clear(&journal);
}

static void a_full_journal_forgets_the_oldest_and_fits_a_frame(UNUSED void **state)
{
    for (int width = 8; width < 4096; width *= 3) {
        struct journal journal;
        journal_init(&journal);
        int64_t first = INT64_C(1) << 55, total = 11000;
        for (int64_t i = 1; i <= total; i++) {
            AUTO_FREE char *name = xasprintf("%0*d", width, (int)i);
            journal_note(&journal, name, 15, GUEST__CHANGE_KIND__CHANGE_KIND_CHMOD, first + i);
        }
        size_t count, size_bytes = 16 * KIB(4);
        AUTO_FREE Guest__ChangedFile *files = journal_list(&journal, 0, &count);
        assert_int_equal(journal.forgotten_stamp, first + total - (int64_t)count);
        for (size_t i = 0; i < count; i++)
            size_bytes += 3 + guest__changed_file__get_packed_size(&files[i]);
        assert_in_range(size_bytes, 1, GUEST_FRAME_MAX_BYTES - KIB(4));
        journal_clear(&journal);
    }
}

/* Returns the changes as lines. */
static char *drain(struct tree *tree)
{
    struct buf lines = {0};
    AUTO(tree_batch_free) struct tree_batch batch = {0};
    struct error err;
    for (int more = 1; more;) {
        more = tree_read(tree, &batch, &err);
        assert_true(more >= 0);
        for (size_t i = 0; i < batch.count; i++)
            buf_printf(&lines, "%d %s\n", batch.changes[i].kind, batch.changes[i].path);
        buf_puts(&lines, batch.lost ? "lost\n" : "");
    }
    return buf_take(&lines);
}

static void expect_every_directory_watched(struct tree *tree, char *root)
{
    free(drain(tree));
    FTS *walk = fts_open((char *[]){root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    for (const FTSENT *file; (file = fts_read(walk));) {
        if (file->fts_info != FTS_DP)
            continue;
        AUTO_FREE char *probe = xasprintf("%s/probe", file->fts_path);
        AUTO_FREE char *expected = xasprintf("1 %s\n3 %s\n", probe, probe);
        assert_true(symlink(".", probe) == 0 && unlink(probe) == 0);
        AUTO_FREE char *seen = drain(tree);
        assert_string_equal(seen, expected);
    }
    fts_close(walk);
}

static char *random_path(const char *top, unsigned *seed)
{
    struct buf path = {0};
    buf_printf(&path, "%s/%s", top, rand_r(seed) % 5 ? "in" : "out");
    for (int depth = rand_r(seed) % 3; depth >= 0; depth--)
        buf_printf(&path, "/%c", 'a' + rand_r(seed) % 3);
    return buf_take(&path);
}

static void shuffle(struct tree *tree, const char *top, char *root)
{
    unsigned seed = 11;
    struct error err;
    for (int step = 0; step < 3000; step++) {
        AUTO_FREE char *one = random_path(top, &seed);
        AUTO_FREE char *other = random_path(top, &seed);
        int choice = rand_r(&seed) % 16;
        if (choice < 4)
            fs_make_dirs(AT_FDCWD, one, 0755, &err);
        else if (choice < 11)
            renameat2(AT_FDCWD, one, AT_FDCWD, other, choice == 10 ? RENAME_EXCHANGE : 0);
        else if (choice < 14)
            fs_remove_tree(AT_FDCWD, one, &err);
        else if (choice == 14)
            expect_every_directory_watched(tree, root);
    }
}

static void flood(struct tree *tree, UNUSED const char *top, char *root)
{
    AUTO_BUF struct buf limit = {0};
    struct error err;
    uint64_t queue_max = 0;
    assert_int_equal(fs_read(AT_FDCWD, "/proc/sys/fs/inotify/max_queued_events", 32, &limit, &err),
                     0);
    assert_true(text_to_u64(text_trim(limit.data), INT32_MAX, &queue_max));
    AUTO_CLOSE int fd = open(root, O_DIRECTORY | O_CLOEXEC);
    assert_true(mkdirat(fd, "a", 0755) == 0 && mkdirat(fd, "b", 0755) == 0);
    free(drain(tree));
    for (uint64_t i = 0; i <= queue_max; i++)
        assert_int_equal(utimensat(fd, i % 2 ? "a" : "b", NULL, 0), 0);
    assert_true(renameat(fd, "a", fd, "b/moved") == 0 && mkdirat(fd, "unseen", 0755) == 0);
    AUTO_FREE char *seen = drain(tree);
    assert_non_null(strstr(seen, "lost\n"));
    expect_every_directory_watched(tree, root);
}

static int run_in_tree(void *arg)
{
    char top[] = "/tmp/spaceport-tree-XXXXXX";
    assert_non_null(mkdtemp(top));
    AUTO_FREE char *root = xasprintf("%s/in", top);
    assert_int_equal(mkdir(root, 0755), 0);
    struct tree *tree = NULL;
    struct error err;
    assert_int_equal(tree_open(&(struct tree_spec){root, .recursive = true}, &tree, &err), 0);
    (*(typeof(&shuffle) *)arg)(tree, top, root);
    tree_close(tree);
    return fs_remove_tree(AT_FDCWD, top, &err);
}

static void directories_are_watched_under_their_names_however_they_move(UNUSED void **state)
{
    assert_int_equal(loop_run(run_in_tree, &(typeof(&shuffle)){shuffle}), 0);
}

static void an_overflow_is_reported_and_mended(UNUSED void **state)
{
    assert_int_equal(loop_run(run_in_tree, &(typeof(&flood)){flood}), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(globs_choose_as_documented),
        cmocka_unit_test(network_and_fuse_mounts_are_told_by_their_device),
        cmocka_unit_test(the_journal_agrees_with_a_model),
        cmocka_unit_test(a_full_journal_forgets_the_oldest_and_fits_a_frame),
        cmocka_unit_test(directories_are_watched_under_their_names_however_they_move),
        cmocka_unit_test(an_overflow_is_reported_and_mended),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
