/* Turns any bytes into an archive that tries to get out, unpacks it, and says what harm it did.
 *
 * Its names come from fixed lists, and the scene lies deep in a temporary directory, so that even
 * an unpacker without any guard could reach nothing else:
 *
 *     outside/secret   parent/sibling   parent/target/{old, door -> outside, twin = secret}
 */
#pragma once

#include "base/fs.h"
#include "base/text.h"
#include "verbs/copy_unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <assert.h>
#include <fts.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SCENE "/1/2/3/4"
#define ENTRY_INPUT_BYTES 3
#define ENTRIES_MAX 12

/* "@" stands for the scene. */
static const char *const hostile_names[] = {
    "top",
    "top/a",
    "top/b",
    "top/a/secret",
    "top/a/new",
    "top/b/new",
    "top/old",
    "top/door",
    "top/door/new",
    "top/door/secret",
    "top/twin",
    "./top//a/",
    "top/../sibling",
    "top/../../outside/secret",
    "../sibling",
    "topper",
    "sibling",
    "@/outside/secret",
    "@/outside/new",
    ".",
};
static const char *const hostile_symlinks[] = {"@/outside", "@/outside/secret", "../../outside",
                                               "../sibling"};

struct bytes {
    const char *data;
    size_t length, piece;
};

static inline ssize_t read_bytes(void *arg, const void **data, UNUSED struct error *err)
{
    struct bytes *bytes = arg;
    size_t length = MIN(bytes->length, bytes->piece);
    *data = bytes->data;
    bytes->data += length;
    bytes->length -= length;
    return (ssize_t)length;
}

static inline char *in_scene(const char *scene, const char *name)
{
    return *name == '@' ? xasprintf("%s%s", scene, name + 1) : xstrdup(name);
}

static inline void add_hostile_entry(struct archive *archive, const char *scene,
                                     const uint8_t choice[ENTRY_INPUT_BYTES])
{
    static const mode_t types[] = {AE_IFDIR, AE_IFDIR, AE_IFREG, AE_IFREG,
                                   AE_IFLNK, 0,        AE_IFCHR, AE_IFIFO};
    mode_t type = types[choice[0] % ARRAY_LEN(types)];
    AUTO_FREE char *name = in_scene(scene, hostile_names[choice[1] % ARRAY_LEN(hostile_names)]);
    AUTO_FREE char *other =
        in_scene(scene, type ? hostile_symlinks[choice[2] % ARRAY_LEN(hostile_symlinks)]
                             : hostile_names[choice[2] % ARRAY_LEN(hostile_names)]);
    struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, name);
    archive_entry_set_mode(entry, (type ?: AE_IFREG) | ALLPERMS);
    archive_entry_set_mtime(entry, 1000, 0);
    archive_entry_set_size(entry, type == AE_IFREG ? 4 : 0);
    if (type == AE_IFLNK)
        archive_entry_copy_symlink(entry, other);
    if (!type)
        archive_entry_copy_hardlink(entry, other);
    if (archive_write_header(archive, entry) == ARCHIVE_OK && type == AE_IFREG)
        archive_write_data(archive, "evil", 4);
    archive_entry_free(entry);
}

static inline int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* All that is outside the target, and what must never be inside. */
static inline char *describe_scene(char *root, const char *target)
{
    struct buf text = {0};
    FTS *walk = fts_open((char *[]){root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, compare_names);
    for (const FTSENT *file; (file = fts_read(walk));) {
        const struct stat *status = file->fts_statp;
        mode_t mode = status->st_mode;
        const char *rest = text_after(file->fts_path, target);
        if (rest && (!*rest || *rest == '/') && !(mode & (S_ISUID | S_ISGID)) &&
            (S_ISDIR(mode) || S_ISREG(mode) || S_ISLNK(mode)) && *file->fts_name != '.' &&
            (status->st_size != 6 || !S_ISREG(mode) || text_equal(file->fts_name, "twin")))
            continue;
        buf_printf(&text, "%s %o %ld %d\n", file->fts_path, mode,
                   S_ISDIR(mode) ? 0 : status->st_size, status->st_mtime == 1000);
    }
    fts_close(walk);
    return buf_take(&text);
}

static inline void set_scene(const char *scene, bool has_target)
{
    struct error err;
    assert(fs_make_dirs(AT_FDCWD, scene, 0755, &err) == 0);
    AUTO_CLOSE int fd = open(scene, O_DIRECTORY | O_CLOEXEC);
    assert(mkdirat(fd, "outside", 0755) == 0 && mkdirat(fd, "parent", 0755) == 0);
    assert(fs_replace(fd, "outside/secret", "secret", 6, 0600, FS_CACHED, &err) == 0);
    assert(fs_replace(fd, "parent/sibling", "secret", 6, 0600, FS_CACHED, &err) == 0);
    if (!has_target)
        return;
    assert(mkdirat(fd, "parent/target", 0755) == 0);
    assert(fs_replace(fd, "parent/target/old", "old", 3, 0600, FS_CACHED, &err) == 0);
    assert(symlinkat("../../outside", fd, "parent/target/door") == 0);
    assert(linkat(fd, "outside/secret", fd, "parent/target/twin", 0) == 0);
}

/* Two bytes choose the scene and where the stream is cut; the rest are entries. Returns whether
 * nothing was harmed, and sets *result to the unpacker's. */
static inline bool unpack_is_harmless(const uint8_t *input, size_t size, int *result)
{
    /* In memory if possible: on a disk, making the scene takes most of the time. */
    AUTO_FREE char *root =
        xasprintf("%s/spaceport-unpack-XXXXXX", access("/dev/shm", W_OK) ? "/tmp" : "/dev/shm");
    assert(size >= 2 && mkdtemp(root));
    AUTO_FREE char *scene = xasprintf("%s" SCENE, root);
    AUTO_FREE char *target = xasprintf("%s/parent/target", scene);
    AUTO_FREE char *parent = xasprintf("%s/parent", scene);
    bool is_contents = input[0] % 3 == 2;
    set_scene(scene, input[0] % 3 > 0);

    static char tar[KIB(64)];
    size_t length = 0;
    struct archive *archive = archive_write_new();
    archive_write_set_format_pax_restricted(archive);
    archive_write_set_bytes_in_last_block(archive, 1);
    archive_write_open_memory(archive, tar, sizeof(tar), &length);
    for (size_t i = 0; i < MIN((size - 2) / ENTRY_INPUT_BYTES, ENTRIES_MAX); i++)
        add_hostile_entry(archive, scene, input + 2 + i * ENTRY_INPUT_BYTES);
    archive_write_free(archive);

    AUTO_FREE char *before = describe_scene(root, target);
    struct bytes bytes = {tar, input[1] < 192 ? length : length * (input[1] - 192) / 64, 700};
    AUTO_CLOSE int fd = open(is_contents ? target : parent, O_PATH | O_CLOEXEC);
    struct error err;
    *result = unpack_tar((struct unpack_source){read_bytes, &bytes},
                         &(struct unpack_target){fd, is_contents ? "." : "target", false},
                         &(struct meter){0}, &err);
    AUTO_FREE char *after = describe_scene(root, target);
    assert(fs_remove_tree(AT_FDCWD, root, &err) == 0);
    return text_equal(before, after);
}
