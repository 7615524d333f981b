#include "sealed.h"

#include "files.h"

#include "base/log.h"

#include <btrfsutil.h>
#include <errno.h>
#include <sys/stat.h>

int sealed_open(int pool_fd, const char *kind, const char *name, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/%s", kind, name);
    AUTO_CLOSE int fd = files_open_dir(pool_fd, path, err);
    if (fd < 0)
        return fd;

    bool sealed = false;
    /* EINVAL: it is no subvolume. */
    if (btrfs_util_get_subvolume_read_only_fd(fd, &sealed) != BTRFS_UTIL_OK && errno != EINVAL)
        return error_errno(err, errno, "examine %s", path);
    if (!sealed)
        return error_set(err, ERR_NOT_FOUND, "%s is not sealed", path);
    return take_fd(&fd);
}

/* The ioctl that deletes a subvolume needs root or a mount option, but rmdir takes an empty one.
 * That way its space is free at the next commit too, not whenever the kernel's cleaner runs. */
int sealed_remove(int pool_fd, const char *kind, const char *name, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/%s", kind, name);
    AUTO_CLOSE int fd = sealed_open(pool_fd, kind, name, err);
    if (fd < 0 && fd != ERR_NOT_FOUND)
        return fd;
    if (fd >= 0 && btrfs_util_set_subvolume_read_only_fd(fd, false) != BTRFS_UTIL_OK)
        return error_errno(err, errno, "unseal %s", path);
    return fs_remove_tree(pool_fd, path, err);
}

static int build(int pool_fd, const char *kind, const char *name, sealed_fill *fill,
                 const void *arg, struct error *err)
{
    AUTO_CLOSE int parent_fd = files_open_dir(pool_fd, kind, err);
    if (parent_fd < 0)
        return parent_fd;
    if (btrfs_util_create_subvolume_fd(parent_fd, name, 0, NULL, NULL) != BTRFS_UTIL_OK ||
        fchmodat(parent_fd, name, 0700, 0) < 0)
        return error_errno(err, errno, "create a subvolume");

    AUTO_CLOSE int fd = files_open_dir(parent_fd, name, err);
    if (fd < 0 || fill(fd, arg, err) < 0)
        return err->code;
    if (btrfs_util_set_subvolume_read_only_fd(fd, true) != BTRFS_UTIL_OK)
        return error_errno(err, errno, "seal the subvolume");
    return 0;
}

int sealed_make(int pool_fd, const char *kind, const char *name, sealed_fill *fill, const void *arg,
                struct error *err)
{
    AUTO_CLOSE int existing = sealed_open(pool_fd, kind, name, err);
    if (existing != ERR_NOT_FOUND)
        return MIN(existing, 0);
    if (sealed_remove(pool_fd, kind, name, err) < 0)
        return err->code;
    if (build(pool_fd, kind, name, fill, arg, err) == 0)
        return 0;

    struct error undo;
    if (sealed_remove(pool_fd, kind, name, &undo) < 0)
        log_warn("cannot remove a half-made subvolume", LOG_ERROR(&undo));
    return error_wrap(err, "make %s/%s", kind, name);
}

int sealed_sweep(int pool_fd, const char *kind, struct error *err)
{
    AUTO(fs_names_free) struct fs_names list = {0};
    if (fs_list(pool_fd, kind, &list, err) < 0)
        return err->code;

    for (size_t i = 0; i < list.count; i++) {
        AUTO_CLOSE int fd = sealed_open(pool_fd, kind, list.names[i], err);
        if (fd >= 0)
            continue;
        if (fd != ERR_NOT_FOUND || sealed_remove(pool_fd, kind, list.names[i], err) < 0)
            return err->code;
        log_info("swept a half-made subvolume", LOG_TEXT("in", kind),
                 LOG_TEXT("name", list.names[i]));
    }
    return 0;
}
