#include "snapshots.h"

#include "files.h"
#include "lineage.h"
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
    if (fd == ERR_NOT_FOUND)
        return error_reason(err, fd, "snapshot_not_local", "this node has no snapshot %s", id);
    return fd;
}

size_t snapshots_file_count(const Store__Snapshot *snapshot)
{
    return snapshot->info && snapshot->info->disk_only ? VM_DISK + 1 : VM_FILE_COUNT;
}

int snapshots_describe(int dir_fd, const char *id, Store__Snapshot **ret, struct error *err)
{
    AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
    if (record_read(dir_fd, "meta", &store__snapshot__descriptor, &snapshot, err) < 0)
        return error_wrap(err, "snapshot %s", id);

    snapshot->size_bytes = 0;
    for (size_t i = 0; i < snapshots_file_count(snapshot); i++) {
        struct stat file;
        if (fstatat(dir_fd, vm_files[i], &file, 0) < 0)
            return error_errno(err, errno, "examine the %s of snapshot %s", vm_files[i], id);
        snapshot->size_bytes += (uint64_t)file.st_blocks * S_BLKSIZE;
    }
    *ret = take(&snapshot);
    return 0;
}

int snapshots_get(const struct pool *pool, const char *id, Store__Snapshot **ret, struct error *err)
{
    AUTO_CLOSE int dir_fd = snapshots_open(pool, id, err);
    return dir_fd < 0 ? dir_fd : snapshots_describe(dir_fd, id, ret, err);
}

void snapshots_drop_names(Store__Snapshot *snapshot)
{
    if (!snapshot->info)
        return;
    free(take(&snapshot->info->names.data));
    snapshot->info->names.len = 0;
}

char *snapshots_manifest_path(const char *id)
{
    return xasprintf("manifests/%s", id);
}

struct capture {
    int from_fd;
    const char *const *names;
    const Store__Snapshot *meta;
};

/* A reflink first writes out its source's dirty pages, those of shared mappings too. */
static int fill_snapshot(int dir_fd, const void *arg, struct error *err)
{
    const struct capture *capture = arg;
    for (size_t i = 0; i < snapshots_file_count(capture->meta); i++) {
        AUTO_CLOSE int fd =
            files_clone(capture->from_fd, capture->names[i], dir_fd, vm_files[i], 0444, err);
        if (fd < 0)
            return fd;
    }
    return record_add(dir_fd, "meta", capture->meta, err);
}

int snapshots_seal(const struct pool *pool, int from_fd, const Store__Snapshot *meta,
                   struct error *err)
{
    struct capture capture = {from_fd, vm_files, meta};
    return sealed_make(pool->fd, KIND, meta->snapshot_id, fill_snapshot, &capture, err);
}

int snapshots_make(const struct pool *pool, const char *id, int from_fd, const char *const *names,
                   Store__SnapshotInfo *info, char *lineage, Store__Snapshot **ret,
                   struct error *err)
{
    Store__Snapshot meta = STORE__SNAPSHOT__INIT;
    meta.snapshot_id = (char *)id;
    meta.info = info;
    meta.created_unix_ms = clock_unix_ms();
    meta.lineage = lineage;
    /* One that outlived an earlier snapshot of this id would pass for this one's. */
    AUTO_FREE char *manifest = snapshots_manifest_path(id);
    struct capture capture = {from_fd, names, &meta};
    if (fs_remove_tree(pool->fd, manifest, err) < 0 ||
        sealed_make(pool->fd, KIND, id, fill_snapshot, &capture, err) < 0)
        return err->code;
    return snapshots_get(pool, id, ret, err);
}

int snapshots_create(const struct pool *pool, const Store__CreateSnapshotRequest *request,
                     Store__Snapshot **ret, struct error *err)
{
    int result = snapshots_get(pool, request->snapshot_id, ret, err);
    if (result != ERR_NOT_FOUND)
        return result;
    if (!request->info || !request->info->shape)
        return error_set(err, ERR_INVALID, "a snapshot needs its info, with a shape");
    AUTO_CLOSE int vm_fd = vms_open(pool, request->vm_id, err);
    if (vm_fd < 0)
        return vm_fd;

    AUTO_FREE char *lineage = lineage_of_vm(pool, request->vm_id);
    if (snapshots_make(pool, request->snapshot_id, vm_fd, vm_files, request->info, lineage, ret,
                       err) < 0)
        return err->code;
    lineage_advance_vm(pool, request->vm_id, request->snapshot_id, lineage);
    return 0;
}

int snapshots_copy_disk(const struct pool *pool, const Store__CopyDiskRequest *request,
                        Store__Snapshot **ret, struct error *err)
{
    int result = snapshots_get(pool, request->snapshot_id, ret, err);
    if (result != ERR_NOT_FOUND)
        return result;
    AUTO_MESSAGE Store__Snapshot *source = NULL;
    AUTO_CLOSE int source_fd = snapshots_open(pool, request->source_id, err);
    if (source_fd < 0 || snapshots_get(pool, request->source_id, &source, err) < 0)
        return error_failure(err->code);
    if (!source->info)
        return error_set(err, ERR_INTERNAL, "snapshot %s has no info", request->source_id);

    source->info->disk_only = true;
    source->info->is_base = false;
    AUTO_FREE char *lineage = lineage_extend(pool, request->source_id, source->lineage);
    return snapshots_make(pool, request->snapshot_id, source_fd, vm_files, source->info, lineage,
                          ret, err);
}

int snapshots_delete(const struct pool *pool, const char *id, struct error *err)
{
    if (snapshots_check_id(id, err) < 0)
        return err->code;
    /* In this order, a later snapshot of the same id can never meet this one's memory. */
    AUTO_FREE char *mapped = xasprintf("mapped/%s", id);
    AUTO_FREE char *manifest = snapshots_manifest_path(id);
    if (fs_remove_tree(pool->fd, mapped, err) < 0 || fs_remove_tree(pool->fd, manifest, err) < 0)
        return err->code;
    return sealed_remove(pool->fd, KIND, id, err);
}

static void abridge(Store__Snapshot *snapshot)
{
    if (snapshot->lineage != protobuf_c_empty_string)
        free(snapshot->lineage);
    snapshot->lineage = (char *)protobuf_c_empty_string;
    if (snapshot->info && !snapshot->info->is_base)
        message_free(take(&snapshot->info));
}

void snapshots_fit_list(Store__SnapshotList *list, size_t most_bytes)
{
    if (store__snapshot_list__get_packed_size(list) > most_bytes)
        for (size_t i = 0; i < list->n_snapshots; i++)
            abridge(list->snapshots[i]);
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
        int result = snapshots_get(pool, ids.names[i], &list->snapshots[list->n_snapshots], err);
        if (result == 0)
            snapshots_drop_names(list->snapshots[list->n_snapshots++]);
        else if (result == ERR_CAPACITY)
            return result;
        else if (result != ERR_NOT_FOUND)
            log_warn("leaving a snapshot out of the list", LOG_ERROR(err));
    }
    /* The most that gRPC takes in a reply. */
    snapshots_fit_list(list, MIB(4));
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

/* Empties a directory, but for what is named after a snapshot if `spare` is set. */
static int sweep_dir(const struct pool *pool, const char *directory, bool spare, struct error *err)
{
    AUTO(fs_names_free) struct fs_names list = {0};
    if (fs_list(pool->fd, directory, &list, err) < 0)
        return err->code;

    for (size_t i = 0; i < list.count; i++) {
        AUTO_CLOSE int fd = sealed_open(pool->fd, KIND, list.names[i], err);
        if (fd >= 0 && spare)
            continue;
        AUTO_FREE char *path = xasprintf("%s/%s", directory, list.names[i]);
        if ((fd < 0 && fd != ERR_NOT_FOUND) || fs_remove_tree(pool->fd, path, err) < 0)
            return err->code;
    }
    return 0;
}

int snapshots_sweep(const struct pool *pool, struct error *err)
{
    if (sealed_sweep(pool->fd, KIND, err) < 0 || sweep_dir(pool, "mapped", true, err) < 0 ||
        sweep_dir(pool, "manifests", true, err) < 0)
        return err->code;
    return sweep_dir(pool, "incoming", false, err);
}
