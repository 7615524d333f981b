#include "import/import.h"

#include "files.h"
#include "import/blobs.h"
#include "import/registry.h"
#include "import/unpacker.h"
#include "record.h"
#include "sealed.h"
#include "snapshots.h"
#include "vms.h"

#include "base/blob_part.h"
#include "base/clock.h"
#include "base/text.h"
#include "settings/settings.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

/* Beside the snapshot's files, on the node that made it. */
#define IMAGE_RECORD "image"

static void registry_close_pointer(struct registry **registry)
{
    registry_close(*registry);
}

/* What an import leaves free beside the reserve, so that creates go on meanwhile. */
static uint64_t margin_bytes(const struct import *import)
{
    return import->pool->reserve_bytes;
}

static void set_stage(struct import *import, const struct progress *progress)
{
    import->stage = progress->stage;
    import->layer = progress->layer;
    import->layer_count = progress->layer_count;
    import->task.done_bytes = progress->done_bytes;
    import->task.total_bytes = progress->total_bytes;
}

/* Takes `pinned`, which may be NULL. */
static int adopt_config(struct import *import, const struct buf *text, char *pinned,
                        struct error *err)
{
    AUTO(config_free) struct config config = {0};
    if (config_parse(text, &config, err) < 0) {
        free(pinned);
        return error_failure(err->code);
    }
    message_free(import->image);
    import->image = take(&config.image);
    import->image->pinned_reference = pinned ?: import->image->pinned_reference;
    return 0;
}

static int resolve(struct import *import, struct registry **ret, struct manifest *manifest,
                   struct buf *config, struct error *err)
{
    set_stage(import, &(struct progress){.stage = STAGE_RESOLVING});
    if (registry_open(&import->task, import->source, ret, err) < 0 ||
        registry_resolve(*ret, manifest, config, err) < 0)
        return error_failure(err->code);
    return adopt_config(import, config, registry_pin(*ret, manifest), err);
}

int import_resolve(struct import *import, struct error *err)
{
    AUTO(registry_close_pointer) struct registry *registry = NULL;
    AUTO_FREE struct manifest *manifest = xcalloc(1, sizeof(*manifest));
    AUTO_BUF struct buf config = {0};
    return resolve(import, &registry, manifest, &config, err);
}

static int add_config(const struct buf *config, int work_fd, struct order *order, struct error *err)
{
    order->parts.config = (struct span){0, config->length};
    return fs_write_all(work_fd, config->data, config->length, err);
}

static int pull(struct import *import, int work_fd, struct order *order, struct error *err)
{
    AUTO(registry_close_pointer) struct registry *registry = NULL;
    AUTO_FREE struct manifest *manifest = xcalloc(1, sizeof(*manifest));
    AUTO_BUF struct buf config = {0};
    if (resolve(import, &registry, manifest, &config, err) < 0 ||
        add_config(&config, work_fd, order, err) < 0)
        return error_failure(err->code);

    uint32_t count = (uint32_t)manifest->layer_count;
    uint64_t total_bytes = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t size_bytes = manifest->layers[i].size_bytes;
        if (size_bytes > order->max_bytes - total_bytes)
            return error_set(err, ERR_TOO_LARGE,
                             "the image holds over %" PRId64 " MiB (SPACE_IMAGE_MAX_MIB)",
                             settings.image_max_mib);
        order->parts.layers[i] = (struct span){config.length + total_bytes, size_bytes};
        total_bytes += size_bytes;
    }
    order->parts.layer_count = count;
    import->input_bytes = total_bytes;
    if (pool_check_room(import->pool, total_bytes + margin_bytes(import), err) < 0)
        return err->code;

    set_stage(import, &(struct progress){STAGE_DOWNLOADING, 1, count, 0, total_bytes});
    for (uint32_t i = 0; i < count; i++) {
        import->layer = i + 1;
        if (registry_download(registry, &manifest->layers[i], work_fd,
                              order->parts.layers[i].offset, err) < 0)
            return err->code;
    }
    return 0;
}

static int copy_parts(struct import *import, int work_fd, struct sha256 *hash, struct error *err)
{
    const Images__Blob *blob = import->source->blob;
    for (uint32_t i = 0; blob_part_length(blob->size_bytes, i) > 0; i++) {
        AUTO_BUF struct buf part = {0};
        if (blobs_read(import->objects, &import->task, blob->blob_id, i, &part, err) < 0 ||
            fs_write_all(work_fd, part.data, part.length, err) < 0)
            return err->code;
        sha256_update(hash, buf_text(&part), part.length);
        import->task.done_bytes += part.length;
    }
    return 0;
}

static int copy_blob(struct import *import, int work_fd, struct order *order, struct error *err)
{
    const Images__Blob *blob = import->source->blob;
    order->is_archive = true;
    if (!text_copy(order->name, sizeof(order->name), import->source->reference))
        return error_set(err, ERR_INVALID, "the name of the archive's image is too long");
    import->input_bytes = blob->size_bytes;
    if (pool_check_room(import->pool, blob->size_bytes + margin_bytes(import), err) < 0)
        return err->code;

    set_stage(import, &(struct progress){STAGE_READING, .total_bytes = blob->size_bytes});
    struct sha256 *hash = sha256_new();
    int result = copy_parts(import, work_fd, hash, err);
    char sha256[DIGEST_SIZE];
    sha256_finish(hash, sha256);
    sha256_free(hash);
    if (result == 0 && !text_equal(sha256, blob->sha256))
        return error_reason(err, ERR_NOT_FOUND, "blob_lost",
                            "the blob %.64s is damaged: delete it and upload it again",
                            blob->sha256);
    return result;
}

static int gather(struct import *import, int work_fd, struct order *order, struct error *err)
{
    if (import->source->blob)
        return copy_blob(import, work_fd, order, err);
    if (*import->source->reference)
        return pull(import, work_fd, order, err);
    AUTO_BUF struct buf config = {0};
    config_format_bare(NULL, &config);
    return add_config(&config, work_fd, order, err);
}

/* Others write to the pool meanwhile, so the order's room is not enough of a guard. */
static int watch(void *arg, const struct progress *progress, struct error *err)
{
    struct import *import = arg;
    set_stage(import, progress);
    return pool_check_room(import->pool, 0, err);
}

static int take_result(struct import *import, int work_fd, const struct report *report,
                       struct error *err)
{
    AUTO_BUF struct buf config = {0};
    size_t length = MIN(report->config.size_bytes, OCI_DOCUMENT_MAX_BYTES);
    struct stat disk;
    if (pread(work_fd, buf_reserve(&config, length), length, (off_t)report->config.offset) !=
            (ssize_t)length ||
        fstat(import->disk_fd, &disk) < 0)
        return error_set(err, ERR_INTERNAL, "the unpacker's report is wrong");
    buf_commit(&config, length);
    /* Else the reflink would, on one of the few threads that serve creates. */
    if (fdatasync(import->disk_fd) < 0)
        return error_errno(err, errno, "write the disk");
    /* A pull has read its configuration already. */
    if (!import->image && adopt_config(import, &config, NULL, err) < 0)
        return error_failure(err->code);
    import->image->disk_mib = (uint32_t)(((uint64_t)disk.st_size + MIB(1) - 1) / MIB(1));
    import->image->file_count = report->file_count;
    return 0;
}

/* A crash leaves nothing of it. */
static int open_nameless(const struct pool *pool, struct error *err)
{
    int fd = openat(pool->fd, "incoming", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return fd < 0 ? error_errno(err, errno, "make a file in the pool") : fd;
}

int import_unpack(struct import *import, struct error *err)
{
    import_free(import);
    AUTO_FREE struct order *order = xcalloc(1, sizeof(*order));
    order->max_bytes = MIB(settings.image_max_mib);
    order->max_entries = (uint64_t)settings.image_max_entries;
    AUTO_CLOSE int work_fd = open_nameless(import->pool, err);
    struct pool_space space;
    /* The commit has what was downloaded, and what was deleted lately, count. */
    if (work_fd < 0 || gather(import, work_fd, order, err) < 0 ||
        pool_commit(import->pool, err) < 0 || pool_measure(import->pool, &space, err) < 0 ||
        (import->disk_fd = open_nameless(import->pool, err)) < 0)
        return error_failure(err->code);
    uint64_t kept_bytes = import->pool->reserve_bytes + margin_bytes(import);
    order->room_bytes = space.free_bytes - MIN(space.free_bytes, kept_bytes);

    struct report report;
    return unpacker_run(&import->task, order, work_fd, import->disk_fd, watch, import, &report, err)
               ?: take_result(import, work_fd, &report, err);
}

int import_recall(struct import *import, struct error *err)
{
    AUTO_CLOSE int fd = snapshots_open(import->pool, import->snapshot_id, err);
    if (fd < 0)
        return fd;
    message_free(take(&import->image));
    int result = record_read(fd, IMAGE_RECORD, &images__image__descriptor, &import->image, err);
    if (result == ERR_NOT_FOUND)
        return error_set(err, ERR_CONFLICT, "snapshot %s exists, and no import made it here",
                         import->snapshot_id);
    return result;
}

static int fill_snapshot(int dir_fd, const void *arg, struct error *err)
{
    const struct import *import = arg;
    Common__Shape shape = COMMON__SHAPE__INIT;
    shape.disk_mib = import->image->disk_mib;
    Store__SnapshotInfo info = STORE__SNAPSHOT_INFO__INIT;
    info.shape = &shape;
    info.disk_only = true;
    Store__Snapshot meta = STORE__SNAPSHOT__INIT;
    meta.snapshot_id = (char *)import->snapshot_id;
    meta.info = &info;
    meta.created_unix_ms = clock_unix_ms();

    /* One that outlived an earlier snapshot of this id would pass for this one's. */
    AUTO_FREE char *manifest = snapshots_manifest_path(import->snapshot_id);
    AUTO_CLOSE int fd = files_clone_fd(import->disk_fd, dir_fd, vm_files[VM_DISK], 0444, err);
    if (fd < 0 || fs_remove_tree(import->pool->fd, manifest, err) < 0)
        return err->code;
    return record_add(dir_fd, IMAGE_RECORD, import->image, err)
               ?: record_add(dir_fd, "meta", &meta, err);
}

int import_seal(struct import *import, struct error *err)
{
    return sealed_make(import->pool->fd, "snapshots", import->snapshot_id, fill_snapshot, import,
                       err)
               ?: import_recall(import, err);
}

void import_free(struct import *import)
{
    close_fd(&import->disk_fd);
    message_free(take(&import->image));
}
