/* The verbs that send entries: stat, read, and the two that walk a tree. */
#include "base/text.h"
#include "files/describe.h"
#include "files/job.h"
#include "files/path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define GENERATED_MAX_BYTES MIB(8)
#define LINKS_MAX_BYTES MIB(2)
#define PAGE_BYTES 4096

int job_describe(struct job *job, const char *path, bool follows, struct error *err)
{
    struct stat info;
    if (fstatat(AT_FDCWD, path, &info, follows ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return path_error(err, errno, "stat", path);
    AUTO(described_free) struct described described = {0};
    return wire_send(&job->wire, describe(&described, AT_FDCWD, path, &info, path, job->roster), -1,
                     err);
}

/* The files of /proc and /sys claim a size of nothing or of one page, whatever they hold. Returns a
 * descriptor of a copy, and corrects the size. */
static int copy_generated(int fd, struct stat *info, const char *path, struct error *err)
{
    AUTO_CLOSE int copy_fd = memfd_create("file", MFD_CLOEXEC);
    if (copy_fd < 0)
        return path_error(err, errno, "read", path);
    for (info->st_size = 0; (size_t)info->st_size <= GENERATED_MAX_BYTES;) {
        char page[PAGE_BYTES];
        ssize_t got = read(fd, page, sizeof(page));
        if (got == 0 || (got < 0 && errno == EAGAIN))
            return take_fd(&copy_fd);
        if (got < 0 || write(copy_fd, page, (size_t)got) != got)
            return path_error(err, errno, "read", path);
        info->st_size += got;
    }
    return error_set(err, ERR_INVALID, "\"%.300s\" has no size, and holds over %zu MiB", path,
                     GENERATED_MAX_BYTES >> 20);
}

/* *info is of what the name was a moment ago, since merely opening a device can do harm. Returns
 * the descriptor, and brings *info up to date. */
static int open_regular(int dir_fd, const char *name, int flags, struct stat *info,
                        const char *path, struct error *err)
{
    AUTO_CLOSE int fd = -1;
    if (S_ISREG(info->st_mode)) {
        fd = openat(dir_fd, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags);
        if (fd < 0 || fstat(fd, info) < 0)
            return path_error(err, errno, "read", path);
    }
    if (!S_ISREG(info->st_mode))
        return error_set(err, ERR_INVALID, "\"%.300s\" is %s", path,
                         S_ISDIR(info->st_mode) ? "a directory" : "not a regular file");
    if (info->st_blocks == 0 && (info->st_size == 0 || info->st_size == PAGE_BYTES))
        return copy_generated(fd, info, path, err);
    return take_fd(&fd);
}

int job_read(struct job *job, const char *path, struct error *err)
{
    struct stat info;
    if (stat(path, &info) < 0)
        return path_error(err, errno, "read", path);
    AUTO_CLOSE int fd = open_regular(AT_FDCWD, path, 0, &info, path, err);
    if (fd < 0)
        return fd;

    const Guest__FileRead *range = job->call->read;
    AUTO(described_free) struct described described = {0};
    Guest__FileEntry *entry = describe(&described, AT_FDCWD, path, &info, path, job->roster);
    uint64_t size = entry->size_bytes;
    entry->offset = range->from_end ? size - MIN(range->length, size) : MIN(range->offset, size);
    entry->data_bytes = MIN(range->length, size - entry->offset);
    return wire_send(&job->wire, entry, fd, err);
}

/* A file with several names, and the first that was sent. */
struct link {
    dev_t device;
    ino_t inode;
    char path[];
};

/* Directories are read as they are sent, so memory follows a tree's depth and not its size. */
struct walk {
    struct job *job;
    bool packs;
    uint32_t depth_max;
    struct buf path;
    struct described described;
    void *links; /* for tsearch() */
    size_t link_bytes;
};

static void walk_free(struct walk *walk)
{
    buf_free(&walk->path);
    described_free(&walk->described);
    tdestroy(walk->links, free);
}

static int compare_links(const void *left, const void *right)
{
    const struct link *a = left, *b = right;
    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

/* The name under which the file was sent before, or NULL. */
static char *earlier_name(struct walk *walk, const struct stat *info)
{
    if (info->st_nlink < 2)
        return NULL;
    size_t size = sizeof(struct link) + walk->path.length + 1;
    AUTO_FREE struct link *link = xmalloc(size);
    *link = (struct link){.device = info->st_dev, .inode = info->st_ino};
    memcpy(link->path, walk->path.data, walk->path.length + 1);
    struct link **found = tfind(link, &walk->links, compare_links);
    if (found)
        return (*found)->path;
    if (walk->link_bytes + size <= LINKS_MAX_BYTES && tsearch(link, &walk->links, compare_links)) {
        walk->link_bytes += size;
        link = NULL;
    }
    return NULL;
}

static int send_entry(struct walk *walk, int dir_fd, const char *name, int flags, struct stat *info,
                      struct error *err)
{
    mode_t type = info->st_mode & S_IFMT;
    if (walk->packs && (type == S_IFSOCK || type == S_IFCHR || type == S_IFBLK))
        return 0;
    AUTO_CLOSE int fd = -1;
    char *earlier = NULL;
    if (walk->packs && type == S_IFREG) {
        fd = open_regular(dir_fd, name, flags, info, walk->path.data, err);
        if (fd < 0)
            return fd;
        earlier = earlier_name(walk, info);
    }
    Guest__FileEntry *entry =
        describe(&walk->described, dir_fd, name, info, walk->path.data, walk->job->roster);
    if (earlier)
        entry->hardlink_target = earlier;
    else if (fd >= 0)
        entry->data_bytes = entry->size_bytes;
    return wire_send(&walk->job->wire, entry, fd, err);
}

static int visit(struct walk *walk, int dir_fd, const char *name, int flags, uint32_t depth,
                 struct error *err);

// NOLINTNEXTLINE(misc-no-recursion): TREE_DEPTH_LIMIT bounds it
static int visit_children(struct walk *walk, int dir_fd, const char *name, int flags,
                          uint32_t depth, struct error *err)
{
    AUTO_DIRECTORY DIR *dir = directory_open(dir_fd, name, flags);
    if (!dir)
        return path_error(err, errno, "list", walk->path.data);

    size_t length = walk->path.length;
    for (const char *child; (child = directory_next(dir));) {
        buf_printf(&walk->path, "%s%s", walk->path.data[length - 1] == '/' ? "" : "/", child);
        int result = visit(walk, dirfd(dir), child, O_NOFOLLOW, depth + 1, err);
        walk->path.data[walk->path.length = length] = '\0';
        /* What has gone meanwhile is left out; from a list, also what the user may not see. */
        bool is_harmless = result == ERR_NOT_FOUND || (result == ERR_FORBIDDEN && !walk->packs);
        if (result < 0 && (!is_harmless || walk->job->wire.is_torn))
            return result;
    }
    return errno ? path_error(err, errno, "list", walk->path.data) : 0;
}

// NOLINTNEXTLINE(misc-no-recursion)
static int visit(struct walk *walk, int dir_fd, const char *name, int flags, uint32_t depth,
                 struct error *err)
{
    if (depth > TREE_DEPTH_LIMIT || walk->path.length >= PATH_MAX)
        return error_set(err, ERR_INVALID,
                         "the tree has over %d levels, or a path of over %d bytes, at \"%.200s\"",
                         TREE_DEPTH_LIMIT, PATH_MAX - 1, walk->path.data);
    struct stat info;
    if (fstatat(dir_fd, name, &info, flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0) < 0)
        return path_error(err, errno, "read", depth == 0 ? name : walk->path.data);
    if (send_entry(walk, dir_fd, name, flags, &info, err) < 0)
        return err->code;
    if (!S_ISDIR(info.st_mode) || depth == walk->depth_max)
        return 0;
    return visit_children(walk, dir_fd, name, flags, depth, err);
}

int job_list(struct job *job, const char *path, struct error *err)
{
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISDIR(info.st_mode))
        return error_set(err, ERR_INVALID, "\"%.300s\" is not a directory", path);
    AUTO(walk_free) struct walk walk = {.job = job, .depth_max = MAX(job->call->list->depth, 1)};
    buf_puts(&walk.path, path);
    return visit_children(&walk, AT_FDCWD, path, 0, 0, err);
}

int job_pack(struct job *job, const char *path, struct error *err)
{
    /* While a failure can still be the response's status. */
    struct stat info;
    bool follows = job->call->pack->follow;
    if (fstatat(AT_FDCWD, path, &info, follows ? 0 : AT_SYMLINK_NOFOLLOW) < 0 ||
        (S_ISDIR(info.st_mode) && faccessat(AT_FDCWD, path, R_OK | X_OK, AT_EACCESS) < 0))
        return path_error(err, errno, "read", path);
    if (S_ISSOCK(info.st_mode) || S_ISCHR(info.st_mode) || S_ISBLK(info.st_mode))
        return error_set(err, ERR_INVALID, "\"%.300s\" is a socket or a device", path);

    AUTO(walk_free) struct walk walk = {.job = job, .packs = true, .depth_max = UINT32_MAX};
    AUTO_FREE char *name = path_name(path);
    buf_puts(&walk.path, text_equal(name, "..") ? "." : name);
    return visit(&walk, AT_FDCWD, path, follows ? 0 : O_NOFOLLOW, 0, err);
}
