#include "durable/copy.h"

#include "durable/plan.h"
#include "snapshots.h"

#include "base/fs.h"
#include "base/log.h"

#include <pthread.h>
#include <string.h>

int copy_open(const struct pool *pool, const char *id, struct copy **ret, struct error *err)
{
    AUTO(copy_close) struct copy *copy = xcalloc(1, sizeof(*copy));
    memset(copy->fds, -1, sizeof(copy->fds));
    AUTO_CLOSE int dir_fd = snapshots_open(pool, id, err);
    if (dir_fd < 0 || snapshots_describe(dir_fd, id, &copy->manifest.snapshot, err) < 0)
        return error_failure(err->code);

    for (size_t i = 0; i < snapshots_file_count(copy->manifest.snapshot); i++) {
        copy->fds[i] = fs_open_beneath(dir_fd, vm_files[i], O_RDONLY, 0, err);
        if (copy->fds[i] < 0)
            return error_wrap(err, "snapshot %s", id);
        /* Reading ahead would read the pages that have not changed. */
        posix_fadvise(copy->fds[i], 0, 0, POSIX_FADV_RANDOM);
    }
    *ret = take(&copy);
    return 0;
}

void copy_close(struct copy **copy)
{
    if (!*copy)
        return;
    for (size_t i = 0; i < VM_FILE_COUNT; i++) {
        /* VMs use reflinks, which have a page cache of their own. */
        if ((*copy)->fds[i] >= 0)
            posix_fadvise((*copy)->fds[i], 0, 0, POSIX_FADV_DONTNEED);
        close_fd(&(*copy)->fds[i]);
    }
    manifest_free(&(*copy)->manifest);
    free(take(copy));
}

int copy_plan(struct task *task, struct copy *copy, const struct copy *ancestor, struct error *err)
{
    for (size_t i = 0; i < VM_FILE_COUNT && copy->fds[i] >= 0; i++) {
        const struct ancestor *old =
            ancestor ? &(struct ancestor){ancestor->fds[i], &ancestor->manifest.files[i]} : NULL;
        layout_free(&copy->manifest.files[i]);
        if (plan_file(task, copy->fds[i], old, &copy->manifest.files[i], err) < 0)
            return err->code;
    }
    return 0;
}

void copy_remember(const struct pool *pool, const struct manifest *manifest)
{
    AUTO_FREE char *path = snapshots_manifest_path(manifest->snapshot->snapshot_id);
    AUTO_BUF struct buf data = {0};
    struct error err;
    if (manifest_encode(manifest, &data, &err) < 0 ||
        fs_replace(pool->fd, path, data.data, data.length, 0444, FS_CACHED, &err) < 0)
        log_warn("cannot keep a snapshot's manifest on the node", LOG_ERROR(&err));
}

static bool recall(const struct pool *pool, struct copy *copy)
{
    AUTO_FREE char *path = snapshots_manifest_path(copy->manifest.snapshot->snapshot_id);
    AUTO_BUF struct buf data = {0};
    AUTO(manifest_free) struct manifest known = {0};
    struct error ignored;
    if (fs_read(pool->fd, path, MANIFEST_MAX_BYTES, &data, &ignored) < 0 ||
        manifest_decode(&data, &known, &ignored) < 0 ||
        !manifest_describes(&known, copy->manifest.snapshot))
        return false;
    memcpy(copy->manifest.files, known.files, sizeof(known.files));
    memset(known.files, 0, sizeof(known.files));
    return true;
}

/* Transfers that need the same base wait for the first, rather than each reading it all. */
static int plan_base(const struct pool *pool, struct task *task, struct copy *base,
                     struct error *err)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    while (pthread_mutex_trylock(&mutex) != 0)
        if (task_sleep(task, 1, err) < 0)
            return err->code;
    int result = 0;
    if (!recall(pool, base) && (result = copy_plan(task, base, NULL, err)) == 0)
        copy_remember(pool, &base->manifest);
    pthread_mutex_unlock(&mutex);
    return result;
}

int copy_open_ancestor(const struct pool *pool, struct task *task, const char *lineage,
                       struct copy **ret, struct error *err)
{
    AUTO_FREE char *ids = xstrdup(lineage);
    for (char *rest = ids; rest;) {
        AUTO(copy_close) struct copy *copy = NULL;
        if (copy_open(pool, strsep(&rest, " "), &copy, err) < 0)
            continue;
        const Store__SnapshotInfo *info = copy->manifest.snapshot->info;
        if (recall(pool, copy) ||
            (info && info->is_base && plan_base(pool, task, copy, err) == 0)) {
            *ret = take(&copy);
            break;
        }
    }
    return task_check(task, err);
}
