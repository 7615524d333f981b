#include "base/fs.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LARGE_READ_BYTES MIB(16)
#define TREE_DEPTH_MAX 64
#define TREE_PASSES_MAX 1000

static bool is_larger(int fd, size_t max_bytes)
{
    struct stat status;
    return fstat(fd, &status) == 0 && (uint64_t)status.st_size > max_bytes;
}

int fs_read(int dir_fd, const char *path, size_t max_bytes, struct buf *out, struct error *err)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return error_errno(err, errno, "open %s", path);

    for (size_t total = 0; total <= max_bytes;) {
        size_t room = MAX(total, KIB(4));
        if (room >= LARGE_READ_BYTES && is_larger(fd, max_bytes))
            break;
        ssize_t got = read(fd, buf_reserve(out, room), room);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return error_errno(err, errno, "read %s", path);
        if (got == 0)
            return 0;
        buf_commit(out, got);
        total += got;
    }
    return error_set(err, ERR_TOO_LARGE, "%s is larger than %zu bytes", path, max_bytes);
}

int fs_write_all(int fd, const void *data, size_t length, struct error *err)
{
    for (const char *next = data; length > 0;) {
        ssize_t wrote = write(fd, next, length);
        if (wrote < 0 && errno == EINTR)
            continue;
        if (wrote < 0)
            return error_errno(err, errno, "write");
        next += wrote;
        length -= wrote;
    }
    return 0;
}

int fs_put(int dir_fd, const char *path, const char *text, struct error *err)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, errno, "open %s", path);
    if (fs_write_all(fd, text, strlen(text), err) < 0)
        return error_wrap(err, "%s", path);
    return 0;
}

int fs_sync(int dir_fd, const char *path, struct error *err)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) < 0)
        return error_errno(err, errno, "sync %s", path);
    return 0;
}

static int write_new(int dir_fd, const char *path, const void *data, size_t length, mode_t mode,
                     enum fs_durability durability, struct error *err)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0 || fchmod(fd, mode) < 0)
        return error_errno(err, errno, "create %s", path);
    if (fs_write_all(fd, data, length, err) < 0)
        return error_wrap(err, "%s", path);
    if (durability == FS_SYNCED && fsync(fd) < 0)
        return error_errno(err, errno, "sync %s", path);
    return 0;
}

int fs_replace(int dir_fd, const char *path, const void *data, size_t length, mode_t mode,
               enum fs_durability durability, struct error *err)
{
    AUTO_FREE char *temporary = xasprintf("%s.tmp", path);
    unlinkat(dir_fd, temporary, 0);
    int result = write_new(dir_fd, temporary, data, length, mode, durability, err);
    if (result == 0 && renameat(dir_fd, temporary, dir_fd, path) < 0)
        result = error_errno(err, errno, "replace %s", path);
    if (result < 0) {
        unlinkat(dir_fd, temporary, 0);
        return result;
    }
    return durability == FS_SYNCED ? fs_sync(dir_fd, dirname(temporary), err) : 0;
}

int fs_make_dirs(int dir_fd, const char *path, mode_t mode, struct error *err)
{
    if (mkdirat(dir_fd, path, mode) == 0 || errno == EEXIST)
        return 0;

    AUTO_FREE char *partial = xasprintf("%s/", path);
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdirat(dir_fd, partial, mode) < 0 && errno != EEXIST)
            return error_errno(err, errno, "make directory %s", partial);
        *slash = '/';
    }
    return 0;
}

static int open_resolved(int dir_fd, const char *path, int flags, mode_t mode, uint64_t resolve)
{
    struct open_how how = {
        .flags = flags | O_CLOEXEC, .mode = flags & O_CREAT ? mode : 0, .resolve = resolve};
    return (int)syscall(SYS_openat2, dir_fd, path, &how, sizeof(how));
}

int fs_open_beneath(int dir_fd, const char *path, int flags, mode_t mode, struct error *err)
{
    int fd = open_resolved(dir_fd, path, flags, mode, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    return fd < 0 ? error_errno(err, errno, "open %s", path) : fd;
}

/* What lies deeper than TREE_DEPTH_MAX is moved up into top_fd, the tree's own directory, and
 * removed from there. So no tree is too deep for the stack or for the descriptors. */
static int remove_entry(int top_fd, int parent_fd, const char *name, int depth, struct error *err)
{
    if (unlinkat(parent_fd, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return error_errno(err, errno, "remove %s", name);
    if (depth > TREE_DEPTH_MAX) {
        char moved[UUID_SIZE];
        uuid_generate(moved);
        return renameat(parent_fd, name, top_fd, moved) < 0
                   ? error_errno(err, errno, "move %s", name)
                   : 0;
    }

    AUTO_CLOSE int fd = open_resolved(parent_fd, name, O_RDONLY | O_DIRECTORY, 0,
                                      RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    if (fd < 0)
        return error_errno(err, errno, "enter %s", name);
    for (int pass = 0; pass < TREE_PASSES_MAX; pass++) {
        AUTO(fs_names_free) struct fs_names list = {0};
        if (fs_list(fd, ".", &list, err) < 0)
            return error_wrap(err, "%s", name);
        for (size_t i = 0; i < list.count; i++)
            if (remove_entry(depth == 0 ? fd : top_fd, fd, list.names[i], depth + 1, err) < 0)
                return error_wrap(err, "%s", name);
        if (unlinkat(parent_fd, name, AT_REMOVEDIR) == 0 || errno == ENOENT)
            return 0;
        if (errno != ENOTEMPTY || depth > 0 || list.count == 0)
            break;
    }
    return error_errno(err, errno, "remove %s", name);
}

int fs_remove_tree(int dir_fd, const char *path, struct error *err)
{
    AUTO_FREE char *parent = xstrdup(path);
    AUTO_FREE char *name = xstrdup(path);
    AUTO_CLOSE int parent_fd = openat(dir_fd, dirname(parent), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (parent_fd < 0)
        return errno == ENOENT ? 0 : error_errno(err, errno, "remove %s", path);
    return remove_entry(-1, parent_fd, basename(name), 0, err);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

int fs_list(int dir_fd, const char *path, struct fs_names *ret, struct error *err)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (!dir)
        return error_errno(err, errno, "list %s", path);
    take_fd(&fd);

    struct fs_names list = {0};
    struct dirent *entry;
    while (errno = 0, (entry = readdir(dir))) {
        if (text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
            continue;
        list.names = xreallocarray(list.names, list.count + 1, sizeof(char *));
        list.names[list.count++] = xstrdup(entry->d_name);
    }
    int errnum = errno;
    closedir(dir);
    if (errnum != 0) {
        fs_names_free(&list);
        return error_errno(err, errnum, "list %s", path);
    }
    if (list.count > 0)
        qsort(list.names, list.count, sizeof(char *), compare_names);
    *ret = list;
    return 0;
}

void fs_names_free(struct fs_names *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->names[i]);
    free(list->names);
    *list = (struct fs_names){0};
}

int fs_lock(int dir_fd, const char *path, int64_t timeout_ms, struct error *err)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0)
        return error_errno(err, errno, "open %s", path);

    int64_t deadline = deadline_in(timeout_ms);
    while (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return error_errno(err, errno, "lock %s", path);
        if (clock_ms() >= deadline)
            return error_set(err, ERR_BUSY, "another process holds %s", path);
        usleep(10000);
    }
    return take_fd(&fd);
}

char *fs_beside_program(const char *name)
{
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
        self[0] = '\0';
    return xasprintf("%s/%s", dirname(self), name);
}

char *fs_find_program(const char *name)
{
    return fs_find_program_in(getenv("PATH") ?: "/usr/local/bin:/usr/bin:/bin", name);
}

char *fs_find_program_in(const char *directories, const char *name)
{
    AUTO_FREE char *path = xstrdup(directories);
    char *rest = path;
    for (const char *dir; (dir = strsep(&rest, ":"));) {
        AUTO_FREE char *candidate = xasprintf("%s/%s", dir, name);
        if (dir[0] == '/' && access(candidate, X_OK) == 0)
            return take(&candidate);
    }
    return NULL;
}
