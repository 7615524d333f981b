#include "archive/archive.h"

#include "durable/collect.h"

#include "base/text.h"

#include <string.h>

struct export
{
    const struct vault *from, *archive;
    struct manifest manifest;
};

static void export_free(struct export *export)
{
    manifest_free(&export->manifest);
}

static int copy_chunk(void *arg, size_t index, struct error *err)
{
    const struct export *export = arg;
    size_t file;
    const struct chunk *chunk = manifest_chunk(&export->manifest, index, &file);
    AUTO_FREE char *key = vault_chunk_key(chunk->digest);
    int found = objects_has(export->archive->objects, export->archive->task, key, err);
    if (found != 0)
        return MIN(found, 0);
    AUTO_FREE char *pages = xmalloc(chunk->pages * PAGE_BYTES);
    if (vault_get_chunk(export->from, chunk, pages, err) < 0)
        return error_failure(err->code);
    return vault_put_chunk(export->archive, chunk, pages, err) < 0
               ? error_wrap(err, "write the backup")
               : 0;
}

static int copy_snapshot(const struct vault *from, const struct vault *archive, const char *id,
                         struct error *err)
{
    AUTO_FREE char *key = xasprintf(VAULT_SNAPSHOTS "%s", id);
    int found = objects_has(archive->objects, archive->task, key, err);
    if (found != 0)
        return MIN(found, 0);
    AUTO(export_free) struct export export = {.from = from, .archive = archive};
    AUTO_BUF struct buf encoded = {0};
    if (vault_get_manifest(from, id, &export.manifest, err) < 0 ||
        task_each(from->task, manifest_chunk_count(&export.manifest), copy_chunk, &export, err) <
            0 ||
        manifest_encode(&export.manifest, &encoded, err) < 0)
        return error_failure(err->code);
    return objects_put(archive->objects, archive->task, key, &encoded, OBJECTS_NOTE, err);
}

static int compare_id(const void *id, const void *item)
{
    return strcmp(id, *(char *const *)item);
}

static int drop_others(const struct vault *archive, const struct fs_names *ids, struct error *err)
{
    AUTO(listing_free) struct listing held = {0};
    if (objects_list(archive->objects, archive->task, VAULT_SNAPSHOTS, &held, err) < 0)
        return error_failure(err->code);
    for (size_t i = 0; i < held.count; i++) {
        const char *key = held.items[i].key;
        bool is_wanted = ids->count > 0 && bsearch(key + strlen(VAULT_SNAPSHOTS), ids->names,
                                                   ids->count, sizeof(char *), compare_id);
        if (!is_wanted && objects_delete(archive->objects, archive->task, key, err) < 0)
            return error_failure(err->code);
    }
    objects_sweep(archive->objects);
    uint64_t deleted = 0;
    return collect_run(archive, &deleted, err);
}

int archive_export(const struct vault *from, const struct vault *archive,
                   const struct fs_names *ids, json_t *problems, struct error *err)
{
    for (size_t i = 0; i < ids->count; i++) {
        if (copy_snapshot(from, archive, ids->names[i], err) == 0)
            continue;
        if (!text_equal(err->reason, "snapshot_lost") &&
            !text_equal(err->reason, "snapshot_damaged"))
            return error_failure(err->code);
        json_object_set_new(problems, ids->names[i], json_text(err->message));
    }
    return drop_others(archive, ids, err);
}
