#include "pool.h"

#include "files.h"
#include "record.h"

#include "base/fs.h"
#include "base/text.h"

#include <btrfsutil.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#define LOCK_TIMEOUT_MS 10000

static const char *const directories[] = {"templates", "names", "boot",      "snapshots",
                                          "mapped",    "vms",   "manifests", "incoming"};

int pool_check_filesystem(const char *path, struct error *err)
{
    struct statfs filesystem;
    if (statfs(path, &filesystem) < 0)
        return error_errno(err, errno, "examine %s", path);
    if (filesystem.f_type != BTRFS_SUPER_MAGIC)
        return error_set(err, ERR_PRECONDITION, "%s is not on btrfs", path);
    return 0;
}

static int check_format(int fd, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    int result = fs_read(fd, "FORMAT", KIB(4), &text, err);
    if (result == ERR_NOT_FOUND) {
        /* It is written before the directories, so these are of an unknown version. */
        if (faccessat(fd, directories[0], F_OK, 0) == 0)
            return error_set(err, ERR_PRECONDITION, "the store has contents but no FORMAT file");
        buf_printf(&text, "%d\n", POOL_FORMAT);
        return fs_replace(fd, "FORMAT", text.data, text.length, 0644, FS_SYNCED, err);
    }
    if (result < 0)
        return result;
    if (record_check_version(buf_text(&text), text.length, POOL_FORMAT, err) < 0)
        return error_wrap(err, "FORMAT");
    return 0;
}

int pool_open(int dir_fd, uint64_t reserve_bytes, struct pool *ret, struct error *err)
{
    AUTO_CLOSE int lock_fd = fs_lock(dir_fd, "LOCK", LOCK_TIMEOUT_MS, err);
    if (lock_fd < 0 || check_format(dir_fd, err) < 0)
        return err->code;

    for (size_t i = 0; i < ARRAY_LEN(directories); i++) {
        if (faccessat(dir_fd, directories[i], F_OK, 0) == 0)
            continue;
        AUTO_CLOSE int fd = files_make_dir(dir_fd, directories[i], err);
        if (fd < 0)
            return fd;
    }
    *ret =
        (struct pool){.fd = dir_fd, .lock_fd = take_fd(&lock_fd), .reserve_bytes = reserve_bytes};
    return 0;
}

void pool_close(struct pool *pool)
{
    close_fd(&pool->lock_fd);
}

int pool_measure(const struct pool *pool, struct pool_space *ret, struct error *err)
{
    struct statfs filesystem;
    if (fstatfs(pool->fd, &filesystem) < 0)
        return error_errno(err, errno, "measure the pool");
    ret->total_bytes = filesystem.f_blocks * (uint64_t)filesystem.f_bsize;
    ret->free_bytes = filesystem.f_bavail * (uint64_t)filesystem.f_bsize;
    return 0;
}

int pool_commit(const struct pool *pool, struct error *err)
{
    /* Unlike syncfs(), this does not write out what running guests have in the page cache. */
    uint64_t transaction = 0;
    if (btrfs_util_start_sync_fd(pool->fd, &transaction) != BTRFS_UTIL_OK ||
        btrfs_util_wait_sync_fd(pool->fd, transaction) != BTRFS_UTIL_OK)
        return error_errno(err, errno, "commit the pool");
    return 0;
}

int pool_check_room(const struct pool *pool, uint64_t size_bytes, struct error *err)
{
    struct pool_space space;
    if (pool_measure(pool, &space, err) < 0)
        return err->code;
    if (space.free_bytes >= pool->reserve_bytes + size_bytes)
        return 0;

    if (pool_commit(pool, err) < 0 || pool_measure(pool, &space, err) < 0)
        return err->code;
    if (space.free_bytes >= pool->reserve_bytes + size_bytes)
        return 0;
    AUTO_FREE char *needed =
        size_bytes ? xasprintf("%" PRIu64 " MiB are needed, ", (size_bytes >> 20) + 1) : NULL;
    return error_reason(err, ERR_CAPACITY, "disk_full",
                        "the node's disk is full: %s%" PRIu64 " MiB are free, and %" PRIu64
                        " MiB are kept in reserve",
                        needed ?: "", space.free_bytes >> 20, pool->reserve_bytes >> 20);
}
