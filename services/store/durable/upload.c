#include "durable/upload.h"

#include "durable/collect.h"
#include "durable/copy.h"
#include "durable/pages.h"

#include "base/text.h"
#include "crypto/sha256.h"

#include <string.h>

/* The last plan has no ancestor, so it needs no chunk that the node cannot make. */
#define PLANS_MAX 3

struct upload {
    const struct vault *vault;
    struct copy *copy, *ancestor;
    struct listing notes;
    atomic_bool needs_new_plan;
};

static void upload_free(struct upload *upload)
{
    copy_close(&upload->copy);
    copy_close(&upload->ancestor);
    listing_free(&upload->notes);
}

static int clear_damage_note(const struct upload *upload, const char *digest, struct error *err)
{
    AUTO_FREE char *key = xasprintf(VAULT_DAMAGED "%s", digest);
    for (size_t i = 0; i < upload->notes.count; i++)
        if (text_equal(upload->notes.items[i].key, key))
            return objects_delete(upload->vault->objects, upload->vault->task, key, err);
    return 0;
}

static int send_chunk(void *arg, size_t index, struct error *err)
{
    struct upload *upload = arg;
    size_t file;
    struct chunk *chunk = manifest_chunk(&upload->copy->manifest, index, &file);
    if (!chunk->missing)
        return 0;

    /* An inherited chunk may have pages that only the ancestor still has, or not even that. */
    bool inherited = chunk->inherited_from != NONE;
    const struct copy *source = inherited ? upload->ancestor : upload->copy;
    const struct layout *layout = &source->manifest.files[file];
    struct chunk *original = inherited ? &layout->chunks[chunk->inherited_from] : chunk;
    AUTO_FREE char *data = xmalloc(chunk->pages * PAGE_BYTES);
    char digest[DIGEST_SIZE];
    if (pages_gather(source->fds[file], layout, original, data, digest, err) < 0)
        return err->code;
    if (!text_equal(digest, chunk->digest)) {
        original->missing = true;
        upload->needs_new_plan = true;
        return 0;
    }

    if (vault_put_chunk(upload->vault, chunk, data, err) < 0)
        return err->code;
    upload->vault->task->done_bytes += chunk->pages * PAGE_BYTES;
    return clear_damage_note(upload, chunk->digest, err);
}

static int send_chunks(struct upload *upload, struct error *err)
{
    const struct vault *vault = upload->vault;
    const struct manifest *manifest = &upload->copy->manifest;
    if (collect_wait(vault, manifest, &upload->notes, err) < 0 ||
        vault_find_missing(vault, manifest, &upload->notes, err) < 0)
        return err->code;

    uint64_t total_bytes = vault->task->done_bytes;
    size_t count = manifest_chunk_count(manifest);
    for (size_t i = 0, file; i < count; i++) {
        const struct chunk *chunk = manifest_chunk(manifest, i, &file);
        total_bytes += chunk->missing ? chunk->pages * PAGE_BYTES : 0;
    }
    vault->task->total_bytes = total_bytes;
    return task_each(vault->task, count, send_chunk, upload, err);
}

/* After a failure the announcement stays, and keeps the chunks for the next attempt. */
static int follow_plan(struct upload *upload, struct error *err)
{
    struct objects *objects = upload->vault->objects;
    struct task *task = upload->vault->task;
    const char *id = upload->copy->manifest.snapshot->snapshot_id;
    AUTO_BUF struct buf encoded = {0};
    if (manifest_encode(&upload->copy->manifest, &encoded, err) < 0)
        return err->code;
    char digest[DIGEST_SIZE];
    sha256_hex(encoded.data, encoded.length, digest);
    AUTO_FREE char *announcement = xasprintf(VAULT_UPLOADS "%s.%.16s", id, digest);
    AUTO_FREE char *key = xasprintf(VAULT_SNAPSHOTS "%s", id);

    int64_t announced_s = vault_clock_s();
    upload->needs_new_plan = false;
    if (objects_put(objects, task, announcement, &encoded, OBJECTS_BULK, err) < 0 ||
        send_chunks(upload, err) < 0)
        return err->code;
    if (vault_clock_s() - announced_s > UPLOAD_LIFE_S / 2)
        return error_reason(err, ERR_UNAVAILABLE, "object_store",
                            "the upload took too long, and has to check its chunks again");
    if (!upload->needs_new_plan && objects_put(objects, task, key, &encoded, OBJECTS_NOTE, err) < 0)
        return err->code;

    /* If this fails, it runs out in time. */
    struct error ignored;
    objects_delete(objects, task, announcement, &ignored);
    return 0;
}

static int check_stored(const struct vault *vault, const char *id, struct error *err)
{
    AUTO(manifest_free) struct manifest manifest = {0};
    int result = vault_get_manifest(vault, id, &manifest, err);
    if (result == ERR_NOT_FOUND)
        return error_reason(err, result, "snapshot_lost",
                            "neither this node nor the object store has snapshot %s", id);
    return result;
}

int upload_run(const struct vault *vault, const char *id, struct error *err)
{
    AUTO(upload_free) struct upload upload = {.vault = vault};
    int result = copy_open(vault->pool, id, &upload.copy, err);
    if (result < 0)
        return result == ERR_NOT_FOUND ? check_stored(vault, id, err) : result;

    struct manifest *manifest = &upload.copy->manifest;
    result = vault_holds(vault, manifest->snapshot, err);
    if (result == 1) {
        /* The attempt that sent it may have ended before it could take note. */
        AUTO(manifest_free) struct manifest stored = {0};
        if (vault_get_manifest(vault, id, &stored, err) == 0)
            copy_remember(vault->pool, &stored);
        return 0;
    }
    if (result < 0 || copy_open_ancestor(vault->pool, vault->task, manifest->snapshot->lineage,
                                         &upload.ancestor, err) < 0)
        return err->code;

    for (int plan = 1; plan <= PLANS_MAX; plan++) {
        if (plan == PLANS_MAX)
            copy_close(&upload.ancestor);
        if (copy_plan(vault->task, upload.copy, upload.ancestor, err) < 0 ||
            follow_plan(&upload, err) < 0)
            return err->code;
        if (!upload.needs_new_plan) {
            copy_remember(vault->pool, manifest);
            return 0;
        }
    }
    return error_set(err, ERR_INTERNAL, "snapshot %s reads differently each time", id);
}
