/* Unpacks entries into a directory. An archive may be a stranger's, so the kernel resolves every
 * path beneath that directory, and the last part of a path is never followed.
 *
 * A directory gets its mode and time last, since filling it needs the one and changes the other. */
#include "base/text.h"
#include "files/path.h"
#include "files/receive.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PENDING_MAX_BYTES MIB(2)
#define RESOLVE_TRIES 16

struct pending {
    SLIST_ENTRY(pending) link;
    mode_t mode;
    struct timespec times[2];
    char path[];
};

struct tree {
    int fd;
    SLIST_HEAD(, pending) pending; /* the latest first, so children before their parents */
    size_t pending_bytes;
};

static int open_directory(const struct tree *tree, const char *path, int flags)
{
    struct open_how how = {.flags = (uint64_t)flags | O_DIRECTORY | O_CLOEXEC,
                           .resolve = RESOLVE_BENEATH};
    long fd;
    int tries = 0;
    /* A rename elsewhere can make the kernel unsure of a "..". */
    do
        fd = syscall(SYS_openat2, tree->fd, path, &how, sizeof(how));
    while (fd < 0 && errno == EAGAIN && ++tries < RESOLVE_TRIES);
    return (int)fd;
}

static int fail(int errnum, const char *path, struct error *err)
{
    if (errnum == EXDEV)
        return error_set(err, ERR_INVALID,
                         "\"%.300s\" leads out of the directory, through a symlink", path);
    return path_error(err, errnum == ENOTDIR || errnum == EISDIR ? EEXIST : errnum, "unpack", path);
}

/* Returns the descriptor of the directory that holds the path, and makes it if it is missing. */
// NOLINTNEXTLINE(misc-no-recursion): TREE_DEPTH_LIMIT bounds it
static int open_parent(const struct tree *tree, const char *path, int depth, struct error *err)
{
    AUTO_FREE char *parent = path_parent(path);
    int fd = open_directory(tree, parent, O_PATH);
    if (fd < 0 && errno == ENOENT && depth < TREE_DEPTH_LIMIT) {
        AUTO_CLOSE int above_fd = open_parent(tree, parent, depth + 1, err);
        if (above_fd < 0)
            return above_fd;
        AUTO_FREE char *name = path_name(parent);
        if (mkdirat(above_fd, name, 0777) == 0 || errno == EEXIST)
            fd = open_directory(tree, parent, O_PATH);
    }
    return fd < 0 ? fail(errno, path, err) : fd;
}

/* Spares the directories that hold `current`, unless that is NULL. A directory that is another
 * user's, as /tmp is, stays as it is. */
static void settle_directories(struct tree *tree, const char *current)
{
    for (struct pending **at = &SLIST_FIRST(&tree->pending), *dir; (dir = *at);) {
        if (current && text_after(current, dir->path) && !text_equal(current, dir->path)) {
            at = &SLIST_NEXT(dir, link);
            continue;
        }
        AUTO_CLOSE int fd = open_directory(tree, dir->path, O_RDONLY);
        if (fd >= 0 && fchmod(fd, dir->mode) == 0)
            futimens(fd, dir->times);
        *at = SLIST_NEXT(dir, link);
        tree->pending_bytes -= sizeof(*dir) + strlen(dir->path) + 1;
        free(dir);
    }
}

static int place_directory(struct tree *tree, int dir_fd, const char *name,
                           const Guest__FileEntry *entry, struct error *err)
{
    if (mkdirat(dir_fd, name, S_IRWXU) < 0) {
        if (errno != EEXIST)
            return fail(errno, entry->path, err);
        struct stat info;
        AUTO_CLOSE int fd = open_directory(tree, entry->path, O_PATH);
        if (fd < 0 || fstat(fd, &info) < 0)
            return fail(errno, entry->path, err);
        /* One that this user may not change keeps its mode, and may be good enough. */
        if ((info.st_mode & S_IRWXU) != S_IRWXU &&
            fchmodat(fd, ".", (info.st_mode & ALLPERMS) | S_IRWXU, 0) < 0 && errno != EPERM &&
            errno != EACCES)
            return fail(errno, entry->path, err);
    }

    if (tree->pending_bytes > PENDING_MAX_BYTES)
        settle_directories(tree, entry->path);
    size_t path_size = strlen(entry->path) + 1;
    struct pending *dir = xmalloc(sizeof(*dir) + path_size);
    dir->mode = entry->mode & ALLPERMS;
    draft_times(entry, dir->times);
    memcpy(dir->path, entry->path, path_size);
    SLIST_INSERT_HEAD(&tree->pending, dir, link);
    tree->pending_bytes += sizeof(*dir) + path_size;
    return 0;
}

static int make_hardlink(const struct tree *tree, const char *target, int dir_fd, const char *name)
{
    AUTO_FREE char *parent = path_parent(target), *old_name = path_name(target);
    AUTO_CLOSE int old_dir_fd = open_directory(tree, parent, O_PATH);
    return old_dir_fd < 0 ? -1 : linkat(old_dir_fd, old_name, dir_fd, name, 0);
}

/* A link or a FIFO is made beside its place, and renamed into it. */
static int place_node(const struct tree *tree, int dir_fd, const char *name,
                      const Guest__FileEntry *entry, struct error *err)
{
    char temporary[DRAFT_NAME_SIZE];
    struct timespec times[2];
    draft_name(temporary);
    draft_times(entry, times);
    int result;
    if (*entry->hardlink_target) {
        result = make_hardlink(tree, entry->hardlink_target, dir_fd, temporary);
    } else {
        result =
            S_ISLNK(entry->mode)
                ? symlinkat(entry->symlink_target, dir_fd, temporary)
                : (mkfifoat(dir_fd, temporary, 0600)
                       ?: fchmodat(dir_fd, temporary, entry->mode & ALLPERMS, AT_SYMLINK_NOFOLLOW));
        result = result ?: utimensat(dir_fd, temporary, times, AT_SYMLINK_NOFOLLOW);
    }
    int errnum = (result ?: renameat(dir_fd, temporary, dir_fd, name)) < 0 ? errno : 0;
    /* Renaming one name of a file to another leaves both. */
    unlinkat(dir_fd, temporary, 0);
    return errnum ? fail(errnum, entry->path, err) : 0;
}

static int place(struct job *job, Guest__FileEntry *entry, void *arg, struct error *err)
{
    struct tree *tree = arg;
    bool is_hardlink = *entry->hardlink_target;
    if (!path_stays_below(entry->path) ||
        (is_hardlink && !path_stays_below(entry->hardlink_target)))
        return error_set(err, ERR_INVALID,
                         "\"%.300s\": an archive's names must be relative, and have no \"..\"",
                         entry->path);
    AUTO_CLOSE int dir_fd = open_parent(tree, entry->path, 0, err);
    if (dir_fd < 0)
        return dir_fd;
    AUTO_FREE char *name = path_name(entry->path);
    if (S_ISDIR(entry->mode) && !is_hardlink)
        return place_directory(tree, dir_fd, name, entry, err);
    if (text_equal(name, "."))
        return fail(EISDIR, entry->path, err);
    if (is_hardlink || S_ISLNK(entry->mode) || S_ISFIFO(entry->mode))
        return place_node(tree, dir_fd, name, entry, err);
    if (!S_ISREG(entry->mode))
        return error_set(err, ERR_INVALID, "\"%.300s\": devices and sockets are not unpacked",
                         entry->path);

    entry->placement = GUEST__FILE_PLACEMENT__FILE_PLACEMENT_REPLACE;
    AUTO(draft_close) struct draft draft = DRAFT_INIT;
    return draft_open(&draft, dir_fd, name, entry, false, err) ?: receive_file(job, &draft, err);
}

int job_unpack(struct job *job, const char *path, struct error *err)
{
    if (job->call->unpack->parents && path_make_dirs(path, err) < 0)
        return err->code;
    AUTO_CLOSE int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return path_error(err, errno, "unpack into", path);
    struct tree tree = {.fd = fd};
    int result = receive_entries(job, place, &tree, err);
    settle_directories(&tree, NULL);
    return result;
}
