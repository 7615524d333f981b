#include "rig.h"

#include "unpack/tree.h"

#include "base/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define ROUNDS 1500
#define PATHS 39 /* of one to three parts, each a, b or c */

static unsigned short seed[3];
static char paths[PATHS][8];

static size_t below(size_t bound)
{
    return (size_t)nrand48(seed) % bound;
}

static size_t parent_of(size_t path)
{
    return path < 3 ? PATHS : path / 3 - 1;
}

static bool is_within(size_t path, size_t top)
{
    while (path != top && path != PATHS)
        path = parent_of(path);
    return path == top;
}

/* The specification's words: a layer's whiteouts apply to what lies under it, and then its entries
 * do. A path is absent (0), a directory (-1) or the file of that number. */
static void model_remove(int model[PATHS], size_t top, bool only_below)
{
    for (size_t path = 0; path < PATHS; path++)
        if (is_within(path, top) && !(only_below && path == top))
            model[path] = 0;
}

struct change {
    enum {
        DIRECTORY,
        FILE_,
        WHITEOUT,
        OPAQUE
    } kind;
    size_t path;
    int number;
};

/* A layer that a real tool could write: each entry has its parents before it, and no whiteout lies
 * under a file. The whiteouts stand anywhere. */
static size_t make_layer(struct change changes[2 * PATHS], int *number)
{
    bool is_open[PATHS + 1] = {[PATHS] = true};
    size_t count = 0;
    for (size_t path = 0; path < PATHS; path++) {
        if (!is_open[parent_of(path)] || below(3) == 0)
            continue;
        is_open[path] = below(3) > 0;
        changes[count++] = (struct change){is_open[path] ? DIRECTORY : FILE_, path, ++*number};
    }
    for (size_t i = below(5); i > 0; i--) {
        size_t at = below(count + 1);
        memmove(&changes[at + 1], &changes[at], (count++ - at) * sizeof(*changes));
        changes[at] =
            (struct change){below(2) ? WHITEOUT : OPAQUE, below(PATHS / (1 + below(6))), 0};
    }
    return count;
}

static void apply_to_both(const struct change *changes, size_t count, struct tree *tree,
                          int model[PATHS])
{
    tree->layer++;
    for (const struct change *change = changes; change < changes + count; change++)
        if (change->kind >= WHITEOUT)
            model_remove(model, change->path, change->kind == OPAQUE);
    for (const struct change *change = changes; change < changes + count; change++) {
        struct error err;
        const char *path = paths[change->path];
        if (change->kind >= WHITEOUT) {
            assert_int_equal(tree_hide(tree, path, change->kind == OPAQUE, &err), 0);
            continue;
        }
        bool is_file = change->kind == FILE_;
        struct attributes is = {is_file ? S_IFREG : S_IFDIR, .uid = (uint32_t)change->number};
        assert_int_equal(tree_put(tree, path, &is, &err), 0);
        if (is_file)
            model_remove(model, change->path, true);
        model[change->path] = is_file ? change->number : -1;
    }
}

static void whiteouts_hide_only_lower_layers_wherever_they_stand(UNUSED void **state)
{
    for (size_t path = 0; path < PATHS; path++)
        text_format(paths[path], sizeof(paths[path]), "%s/%c",
                    path < 3 ? "" : paths[parent_of(path)], (char)('a' + path % 3));
    for (unsigned short round = 0; round < ROUNDS; round++) {
        memcpy(seed, (unsigned short[3]){17, round, round}, sizeof(seed));
        AUTO_TREE struct tree tree = tree_new(1000);
        int model[PATHS] = {0}, number = 0;
        for (int layer = 0; layer < 4; layer++) {
            struct change changes[2 * PATHS];
            apply_to_both(changes, make_layer(changes, &number), &tree, model);
            for (size_t path = 0; path < PATHS; path++) {
                const struct node *node = tree_find(&tree, paths[path]);
                int found = !node ? 0 : S_ISDIR(node->is.mode) ? -1 : (int)node->is.uid;
                if (found != model[path])
                    fail_msg("round %u, layer %d: %s is %d, not %d", round, layer, paths[path],
                             found, model[path]);
            }
        }
    }
}

static void a_link_may_replace_what_holds_its_target(UNUSED void **state)
{
    AUTO_TREE struct tree tree = tree_new(100);
    struct error err;
    assert_int_equal(tree_put(&tree, "d/f", &(struct attributes){S_IFREG, .uid = 7}, &err), 0);
    assert_int_equal(tree_link(&tree, "d/f", "d/f", &err), 0);
    assert_int_equal(tree_link(&tree, "d", "d/f", &err), 0);
    assert_int_equal(tree_find(&tree, "d")->is.uid, 7);
    assert_int_equal(tree_find(&tree, "d")->name_count, 1);
    assert_int_equal(tree_link(&tree, ".", "d", &err), ERR_INVALID);
    assert_int_equal(tree_put(&tree, "d/x", &(struct attributes){.mode = S_IFREG}, &err),
                     ERR_INVALID);
}

static void depth_is_limited_even_by_way_of_symlinks(UNUSED void **state)
{
    AUTO_TREE struct tree tree = tree_new(10000);
    AUTO_BUF struct buf deep = {0};
    for (int i = 0; i < TREE_DEPTH_MAX * 2 / 3; i++)
        buf_puts(&deep, "d/");
    struct error err;
    struct attributes link = {S_IFLNK, .target = xstrdup(deep.data)};
    assert_int_equal(tree_put(&tree, "short", &link, &err), 0);
    AUTO_FREE char *deeper = xasprintf("short/%s", deep.data);
    assert_int_equal(tree_make_directory(&tree, deeper, 0755, &err), ERR_INVALID);
    assert_non_null(strstr(err.message, "directories deep"));
}

/* A gzipped tar of so many files, each of that size and that byte. */
static int unpack_files(int count, size_t size, char byte, struct order order, struct error *err)
{
    AUTO_FREE char *packed = xmalloc(MIB(1));
    AUTO_FREE char *data = memset(xmalloc(size + 1), byte, size);
    size_t length = 0;
    struct archive *writer = archive_write_new();
    archive_write_add_filter_gzip(writer);
    archive_write_set_format_ustar(writer);
    archive_write_set_bytes_in_last_block(writer, 1);
    archive_write_open_memory(writer, packed, MIB(1), &length);
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *name = xasprintf("%d", i);
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, name);
        archive_entry_set_mode(entry, S_IFREG | 0644);
        archive_entry_set_size(entry, (la_int64_t)size);
        archive_write_header(writer, entry);
        assert_int_equal(archive_write_data(writer, data, size), size);
        archive_entry_free(entry);
    }
    assert_int_equal(archive_write_free(writer), ARCHIVE_OK);
    struct report report;
    return unpack_archive(packed, length, order, &report, err);
}

static void bombs_stop_at_the_limits(UNUSED void **state)
{
    const struct order order = {.max_bytes = MIB(16), .max_entries = 50, .room_bytes = MIB(8)};
    struct error err;
    assert_int_equal(unpack_files(50, 1, 'x', order, &err), 0);
    assert_int_equal(unpack_files(51, 1, 'x', order, &err), ERR_TOO_LARGE);
    assert_non_null(strstr(err.message, "SPACE_IMAGE_MAX_ENTRIES"));
    assert_int_equal(unpack_files(1, MIB(15), 0, order, &err), 0);
    assert_int_equal(unpack_files(1, MIB(17), 0, order, &err), ERR_TOO_LARGE);
    assert_non_null(strstr(err.message, "SPACE_IMAGE_MAX_MIB"));
    assert_int_equal(unpack_files(1, MIB(5), 'x', order, &err), ERR_CAPACITY);
    assert_string_equal(err.reason, "disk_full");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whiteouts_hide_only_lower_layers_wherever_they_stand),
        cmocka_unit_test(a_link_may_replace_what_holds_its_target),
        cmocka_unit_test(depth_is_limited_even_by_way_of_symlinks),
        cmocka_unit_test(bombs_stop_at_the_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
