#include "boot.h"

#include "files.h"
#include "record.h"
#include "vms.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define CURRENT "BOOT"
#define DRAFT "boot/draft"

/* Joins images into an empty file, and gives the digest of that. */
static int write_part(int fd, const struct image *const *images, size_t count,
                      char digest[DIGEST_SIZE], struct error *err)
{
    AUTO(sha256_free_pointer) struct sha256 *hash = sha256_new();
    for (size_t i = 0; i < count; i++) {
        /* The kernel looks for the next archive only at a multiple of four bytes. */
        static const char zeros[4];
        off_t end = lseek(fd, 0, SEEK_END);
        if (end < 0)
            return error_errno(err, errno, "seek in the copy of %s", images[i]->name);
        size_t padding = (size_t)(-end & 3);
        sha256_update(hash, zeros, padding);
        if (fs_write_all(fd, zeros, padding, err) < 0 || images_copy(images[i], fd, hash, err) < 0)
            return err->code;
    }
    if (fsync(fd) < 0)
        return error_errno(err, errno, "sync the copy of %s", images[0]->name);
    sha256_finish(hash, digest);
    return 0;
}

static int write_parts(const struct images *images, int kernel_fd, int initramfs_fd,
                       char digest[DIGEST_SIZE], struct error *err)
{
    const struct image *kernel[] = {&images->kernel};
    const struct image *initramfs[] = {&images->modules, &images->agent};
    char parts[2][DIGEST_SIZE];
    if (write_part(kernel_fd, kernel, ARRAY_LEN(kernel), parts[0], err) < 0 ||
        write_part(initramfs_fd, initramfs, ARRAY_LEN(initramfs), parts[1], err) < 0)
        return err->code;
    sha256_hex(parts, sizeof(parts), digest);
    return 0;
}

static bool set_exists(const struct pool *pool, const char *digest)
{
    AUTO_FREE char *path = xasprintf("boot/%s", digest);
    return digest_is_valid(digest) && faccessat(pool->fd, path, F_OK, 0) == 0;
}

static int write_set(const struct pool *pool, const struct images *images, char digest[DIGEST_SIZE],
                     struct error *err)
{
    if (fs_remove_tree(pool->fd, DRAFT, err) < 0)
        return err->code;
    AUTO_CLOSE int dir_fd = files_make_dir(pool->fd, DRAFT, err);
    AUTO_CLOSE int kernel_fd = dir_fd < 0 ? dir_fd : files_create(dir_fd, BOOT_KERNEL, 0444, err);
    AUTO_CLOSE int initramfs_fd =
        kernel_fd < 0 ? kernel_fd : files_create(dir_fd, BOOT_INITRAMFS, 0444, err);
    if (initramfs_fd < 0 || write_parts(images, kernel_fd, initramfs_fd, digest, err) < 0)
        return err->code;

    if (set_exists(pool, digest))
        return fs_remove_tree(pool->fd, DRAFT, err);
    AUTO_FREE char *path = xasprintf("boot/%s", digest);
    if (renameat(pool->fd, DRAFT, pool->fd, path) < 0)
        return error_errno(err, errno, "rename " DRAFT);
    return pool_commit(pool, err);
}

static const struct image *first_missing(const struct images *images)
{
    const struct image *parts[] = {&images->kernel, &images->modules, &images->agent};
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        if (parts[i]->fd < 0)
            return parts[i];
    return NULL;
}

int boot_foresee(const struct images *images, char digest[DIGEST_SIZE], struct error *err)
{
    const struct image *missing = first_missing(images);
    if (missing)
        return images_missing(images, missing->name, err);
    AUTO_CLOSE int kernel_fd = memfd_create(BOOT_KERNEL, MFD_CLOEXEC);
    AUTO_CLOSE int initramfs_fd = memfd_create(BOOT_INITRAMFS, MFD_CLOEXEC);
    if (kernel_fd < 0 || initramfs_fd < 0)
        return error_errno(err, errno, "make a file in memory");
    return write_parts(images, kernel_fd, initramfs_fd, digest, err);
}

static int import(struct pool *pool, const struct images *images, char *stamp, struct error *err)
{
    const struct image *missing = first_missing(images);
    if (missing)
        return images_missing(images, missing->name, err);

    Store__Import record = STORE__IMPORT__INIT;
    record.digest = pool->boot_digest;
    record.stamp = stamp;
    if (write_set(pool, images, pool->boot_digest, err) < 0 ||
        record_write(pool->fd, CURRENT, &record, err) < 0)
        return error_wrap(err, "import the kernel and initramfs");
    log_info("kernel and initramfs imported", LOG_TEXT("digest", record.digest));
    return 0;
}

int boot_import(struct pool *pool, const struct images *images, struct error *err)
{
    AUTO_MESSAGE Store__Import *last = NULL;
    bool has_last = record_read(pool->fd, CURRENT, &store__import__descriptor, &last, err) == 0 &&
                    set_exists(pool, last->digest);
    AUTO_FREE char *stamp =
        xasprintf("%s %s %s", images->kernel.stamp, images->modules.stamp, images->agent.stamp);

    if (!has_last || !text_equal(last->stamp, stamp)) {
        int result = import(pool, images, stamp, err);
        if (!has_last || (result != ERR_PRECONDITION && result != ERR_CAPACITY))
            return result;
        log_warn("keeping the kernel and agent that were imported last", LOG_ERROR(err));
    }
    text_copy(pool->boot_digest, sizeof(pool->boot_digest), last->digest);
    return 0;
}

/* Nothing is ever given a set that is not current, so one that is half removed harms nobody, until
 * its images come back. Hence the rename. */
static int remove_set(const struct pool *pool, const char *name, struct error *err)
{
    AUTO_FREE char *path = xasprintf("boot/%s", name);
    if (renameat(pool->fd, path, pool->fd, DRAFT) < 0)
        return error_errno(err, errno, "rename %s", path);
    return fs_remove_tree(pool->fd, DRAFT, err);
}

int boot_sweep(const struct pool *pool, struct error *err)
{
    AUTO(fs_names_free) struct fs_names sets = {0};
    if (fs_remove_tree(pool->fd, DRAFT, err) < 0 || fs_list(pool->fd, "boot", &sets, err) < 0)
        return err->code;

    for (size_t i = 0; i < sets.count; i++) {
        if (text_equal(sets.names[i], pool->boot_digest))
            continue;
        int used = vms_use_boot_set(pool, sets.names[i], err);
        if (used < 0 || (!used && remove_set(pool, sets.names[i], err) < 0))
            return err->code;
    }
    return 0;
}
