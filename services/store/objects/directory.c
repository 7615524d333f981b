/* Objects as files. Each is written under tmp/, synced, and renamed to its key. */
#include "objects/backend.h"

#include "base/fs.h"
#include "base/id.h"
#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#define DRAFTS "tmp"
#define DRAFT_MAX_AGE_S 3600
#define DEPTH_MAX 4

struct directory {
    struct objects objects;
    int fd;
    uint64_t reserve_bytes;
};

static int fd_of(struct objects *objects)
{
    return ((struct directory *)objects)->fd;
}

/* The disk is often the database's and the pool's too, which must not run dry. */
static int check_reserve(const struct directory *directory, size_t size_bytes, struct error *err)
{
    struct statvfs filesystem;
    if (fstatvfs(directory->fd, &filesystem) < 0)
        return error_errno(err, errno, "measure its directory");
    uint64_t free_bytes = (uint64_t)filesystem.f_bavail * filesystem.f_frsize;
    if (free_bytes >= directory->reserve_bytes + size_bytes)
        return 0;
    return error_reason(err, ERR_CAPACITY, "disk_full",
                        "%" PRIu64 " MiB are free, and %" PRIu64 " MiB are kept in reserve",
                        free_bytes >> 20, directory->reserve_bytes >> 20);
}

static int sync_parent(int dir_fd, const char *path, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(path);
    return fs_sync(dir_fd, dirname(copy), err);
}

static int make_parents(int dir_fd, const char *key, struct error *err)
{
    for (const char *slash = strchr(key, '/'); slash; slash = strchr(slash + 1, '/')) {
        AUTO_FREE char *path = xstrndup(key, (size_t)(slash - key));
        if (mkdirat(dir_fd, path, 0700) == 0) {
            if (sync_parent(dir_fd, path, err) < 0)
                return err->code;
        } else if (errno != EEXIST) {
            return error_errno(err, errno, "make directory %s", path);
        }
    }
    return 0;
}

static int write_by_way_of(int dir_fd, const char *draft, const char *key, const struct buf *data,
                           struct error *err)
{
    if (make_parents(dir_fd, draft, err) < 0 || make_parents(dir_fd, key, err) < 0)
        return err->code;
    AUTO_CLOSE int fd = fs_open_beneath(dir_fd, draft, O_WRONLY | O_CREAT | O_EXCL, 0600, err);
    if (fd < 0 || fs_write_all(fd, data->data, data->length, err) < 0)
        return err->code;
    if (fsync(fd) < 0 || renameat(dir_fd, draft, dir_fd, key) < 0)
        return error_errno(err, errno, "finish the file");
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return sync_parent(dir_fd, key, err);
}

static int put(struct objects *objects, UNUSED struct task *task, const char *key,
               const struct buf *data, enum objects_use use, struct error *err)
{
    if (use == OBJECTS_BULK && check_reserve((struct directory *)objects, data->length, err) < 0)
        return err->code;
    char name[UUID_SIZE];
    uuid_generate(name);
    AUTO_FREE char *draft = xasprintf(DRAFTS "/%s", name);
    int result = write_by_way_of(fd_of(objects), draft, key, data, err);
    if (result < 0)
        unlinkat(fd_of(objects), draft, 0);
    return result;
}

static int get(struct objects *objects, UNUSED struct task *task, const char *key, size_t max_bytes,
               struct buf *out, struct error *err)
{
    return fs_read(fd_of(objects), key, max_bytes, out, err);
}

static int has(struct objects *objects, UNUSED struct task *task, const char *key,
               struct error *err)
{
    struct stat status;
    if (fstatat(fd_of(objects), key, &status, 0) == 0)
        return status.st_size > 0;
    return errno == ENOENT ? 0 : error_errno(err, errno, "examine the file");
}

/* Synced, since a manifest that came back after a power cut might have lost its chunks. */
static int remove_file(struct objects *objects, UNUSED struct task *task, const char *key,
                       struct error *err)
{
    if (unlinkat(fd_of(objects), key, 0) == 0)
        return sync_parent(fd_of(objects), key, err);
    return errno == ENOENT ? 0 : error_errno(err, errno, "remove the file");
}

static int walk(int dir_fd, const char *path, const char *prefix, int depth, struct listing *out,
                struct error *err)
{
    AUTO(fs_names_free) struct fs_names list = {0};
    int result = fs_list(dir_fd, path, &list, err);
    if (result < 0)
        return result == ERR_NOT_FOUND ? 0 : result;

    for (size_t i = 0; i < list.count; i++) {
        AUTO_FREE char *key = xasprintf("%s/%s", path, list.names[i]);
        struct stat file;
        if (!text_after(key, prefix))
            continue;
        if (fstatat(dir_fd, key, &file, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno != ENOENT)
                return error_errno(err, errno, "examine %s", key);
        } else if (!S_ISDIR(file.st_mode)) {
            listing_add(out, key, time(NULL) - file.st_mtime);
        } else if (depth < DEPTH_MAX && walk(dir_fd, key, prefix, depth + 1, out, err) < 0) {
            return err->code;
        }
    }
    return 0;
}

static int list(struct objects *objects, UNUSED struct task *task, const char *prefix,
                struct listing *out, struct error *err)
{
    AUTO_FREE char *folder = xstrndup(prefix, (size_t)(strrchr(prefix, '/') - prefix));
    return walk(fd_of(objects), folder, prefix, 1, out, err);
}

static void close_directory(struct objects *objects)
{
    close_fd(&((struct directory *)objects)->fd);
    free(objects);
}

/* A young one may be another node's. */
static void sweep_drafts(struct objects *objects)
{
    AUTO(listing_free) struct listing drafts = {0};
    struct error ignored;
    list(objects, NULL, DRAFTS "/", &drafts, &ignored);
    for (size_t i = 0; i < drafts.count; i++)
        if (drafts.items[i].age_s > DRAFT_MAX_AGE_S)
            unlinkat(fd_of(objects), drafts.items[i].key, 0);
}

struct objects *objects_open_directory(int dir_fd, uint64_t reserve_bytes)
{
    static const struct objects_ops ops = {
        put, get, has, remove_file, list, close_directory, sweep_drafts};
    struct directory *directory = xcalloc(1, sizeof(*directory));
    directory->objects.ops = &ops;
    directory->fd = dir_fd;
    directory->reserve_bytes = reserve_bytes;
    return &directory->objects;
}
