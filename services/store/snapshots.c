#include "snapshots.h"

#include "files.h"
#include "record.h"
#include "sealed.h"
#include "vms.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#define KIND "snapshots"
#define ID_MAX 80

int snapshots_check_id(const char *id, struct error *err)
{
    if (!text_is_made_of(id, TEXT_LOWER TEXT_DIGITS "-", ID_MAX))
        return error_set(err, ERR_INVALID, "a snapshot id has 1 to %d characters of [a-z0-9-]",
                         ID_MAX);
    return 0;
}

int snapshots_open(const struct pool *pool, const char *id, struct error *err)
{
    if (snapshots_check_id(id, err) < 0)
        return err->code;
    int fd = sealed_open(pool->fd, KIND, id, err);
    return fd == ERR_NOT_FOUND ? error_set(err, ERR_NOT_FOUND, "this node has no snapshot %s", id)
                               : fd;
}

static int read_meta(const struct pool *pool, const char *id, Store__Snapshot **ret,
                     struct error *err)
{
    AUTO_CLOSE int dir_fd = snapshots_open(pool, id, err);
    if (dir_fd < 0)
        return dir_fd;
    if (record_read(dir_fd, "meta", &store__snapshot__descriptor, ret, err) < 0)
        return error_wrap(err, "snapshot %s", id);
    return 0;
}

struct capture {
    int vm_fd;
    Store__Snapshot meta;
};

/* A reflink first writes out its source's dirty pages, those of shared mappings too. */
static int fill_snapshot(int dir_fd, const void *arg, struct error *err)
{
    const struct capture *capture = arg;
    for (size_t i = 0; i < VM_FILE_COUNT; i++) {
        AUTO_CLOSE int fd =
            files_clone(capture->vm_fd, vm_files[i], dir_fd, vm_files[i], 0444, err);
        if (fd < 0)
            return fd;
    }
    return record_write(dir_fd, "meta", &capture->meta, err);
}

int snapshots_create(const struct pool *pool, const Store__CreateSnapshotRequest *request,
                     Store__Snapshot **ret, struct error *err)
{
    int result = read_meta(pool, request->snapshot_id, ret, err);
    if (result != ERR_NOT_FOUND)
        return result;
    if (!request->info || !request->info->shape)
        return error_set(err, ERR_INVALID, "a snapshot needs its info, with a shape");
    AUTO_CLOSE int vm_fd = vms_open(pool, request->vm_id, err);
    if (vm_fd < 0)
        return vm_fd;

    struct capture capture = {.vm_fd = vm_fd, .meta = STORE__SNAPSHOT__INIT};
    capture.meta.snapshot_id = request->snapshot_id;
    capture.meta.info = request->info;
    capture.meta.created_unix_ms = clock_unix_ms();
    if (sealed_make(pool->fd, KIND, request->snapshot_id, fill_snapshot, &capture, err) < 0)
        return err->code;
    return read_meta(pool, request->snapshot_id, ret, err);
}

int snapshots_delete(const struct pool *pool, const char *id, struct error *err)
{
    if (snapshots_check_id(id, err) < 0)
        return err->code;
    /* In this order, a later snapshot of the same id can never meet this one's memory. */
    AUTO_FREE char *mapped = xasprintf("mapped/%s", id);
    if (fs_remove_tree(pool->fd, mapped, err) < 0)
        return err->code;
    return sealed_remove(pool->fd, KIND, id, err);
}

int snapshots_list(const struct pool *pool, Store__SnapshotList **ret, struct error *err)
{
    AUTO(fs_names_free) struct fs_names ids = {0};
    if (fs_list(pool->fd, KIND, &ids, err) < 0)
        return err->code;

    AUTO_MESSAGE Store__SnapshotList *list = xmalloc(sizeof(*list));
    store__snapshot_list__init(list);
    list->snapshots = xcalloc(ids.count + 1, sizeof(Store__Snapshot *));
    for (size_t i = 0; i < ids.count; i++) {
        int result = read_meta(pool, ids.names[i], &list->snapshots[list->n_snapshots], err);
        if (result == 0)
            list->n_snapshots++;
        else if (result == ERR_CAPACITY)
            return result;
        else if (result != ERR_NOT_FOUND)
            log_warn("leaving a snapshot out of the list", LOG_ERROR(err));
    }
    *ret = take(&list);
    return 0;
}

int snapshots_map(const struct pool *pool, const char *id, bool writable, struct error *err)
{
    mode_t mode = writable ? 0666 : 0444;
    AUTO_FREE char *path = xasprintf("mapped/%s", id);
    if (fchmodat(pool->fd, path, mode, 0) == 0)
        return 0;
    if (errno != ENOENT)
        return error_errno(err, errno, "set the mode of %s", path);

    AUTO_FREE char *draft = xasprintf("%s.tmp", path);
    AUTO_CLOSE int dir_fd = snapshots_open(pool, id, err);
    if (dir_fd < 0 || fs_remove_tree(pool->fd, draft, err) < 0)
        return err->code;
    AUTO_CLOSE int fd = files_clone(dir_fd, vm_files[VM_MEMORY], pool->fd, draft, mode, err);
    if (fd < 0)
        return fd;
    if (renameat(pool->fd, draft, pool->fd, path) < 0)
        return error_errno(err, errno, "rename %s", draft);
    return 0;
}

int snapshots_sweep(const struct pool *pool, struct error *err)
{
    AUTO(fs_names_free) struct fs_names mapped = {0};
    if (sealed_sweep(pool->fd, KIND, err) < 0 || fs_list(pool->fd, "mapped", &mapped, err) < 0)
        return err->code;

    for (size_t i = 0; i < mapped.count; i++) {
        AUTO_CLOSE int fd = sealed_open(pool->fd, KIND, mapped.names[i], err);
        if (fd >= 0)
            continue;
        AUTO_FREE char *path = xasprintf("mapped/%s", mapped.names[i]);
        if (fd != ERR_NOT_FOUND || fs_remove_tree(pool->fd, path, err) < 0)
            return err->code;
    }
    return 0;
}
