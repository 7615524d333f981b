#include "durable/vault.h"

#include "snapshots.h"

#include "base/log.h"
#include "base/text.h"
#include "crypto/sha256.h"

#include <time.h>
#include <zstd.h>

/* On guests' memory, higher levels take much longer and save little. */
#define COMPRESSION_LEVEL 1

char *vault_chunk_key(const char *digest)
{
    return xasprintf(VAULT_CHUNKS "%.2s/%s", digest, digest);
}

int vault_put_chunk(const struct vault *vault, const struct chunk *chunk, const char *data,
                    struct error *err)
{
    size_t size = chunk->pages * PAGE_BYTES;
    size_t bound = ZSTD_compressBound(size);
    AUTO_BUF struct buf frame = {0};
    size_t length = ZSTD_compress(buf_reserve(&frame, bound), bound, data, size, COMPRESSION_LEVEL);
    if (ZSTD_isError(length))
        return error_set(err, ERR_INTERNAL, "compress a chunk: %s", ZSTD_getErrorName(length));
    buf_commit(&frame, length);
    AUTO_FREE char *key = vault_chunk_key(chunk->digest);
    return objects_put(vault->objects, vault->task, key, &frame, OBJECTS_BULK, err);
}

static int damaged(struct error *err, const char *key, const char *how)
{
    return error_reason(err, ERR_PRECONDITION, "snapshot_damaged", "object %s is %s", key, how);
}

static bool unpacks(const struct buf *frame, const struct chunk *chunk, char *out)
{
    size_t size = chunk->pages * PAGE_BYTES;
    if (ZSTD_decompress(out, size, buf_text(frame), frame->length) != size)
        return false;
    char digest[DIGEST_SIZE];
    sha256_hex(out, size, digest);
    return text_equal(digest, chunk->digest);
}

int vault_get_chunk(const struct vault *vault, const struct chunk *chunk, char *out,
                    struct error *err)
{
    AUTO_FREE char *key = vault_chunk_key(chunk->digest);
    AUTO_BUF struct buf frame = {0};
    size_t bound = ZSTD_compressBound(chunk->pages * PAGE_BYTES);
    int result = objects_get(vault->objects, vault->task, key, bound, &frame, err);
    if (result == ERR_NOT_FOUND)
        return damaged(err, key, "missing");
    if (result < 0 && result != ERR_TOO_LARGE)
        return result;
    if (result == 0 && unpacks(&frame, chunk, out))
        return 0;

    /* Otherwise later snapshots would find the chunk there, and rely on it. */
    AUTO_FREE char *note = xasprintf(VAULT_DAMAGED "%s", chunk->digest);
    if (objects_put(vault->objects, vault->task, note, &(struct buf){0}, OBJECTS_NOTE, err) < 0)
        log_warn("cannot mark a chunk as damaged", LOG_ERROR(err));
    return damaged(err, key, "damaged: its contents do not match its name");
}

int vault_read_manifest(const struct vault *vault, const char *key, struct manifest *ret,
                        struct error *err)
{
    AUTO_BUF struct buf data = {0};
    int result = objects_get(vault->objects, vault->task, key, MANIFEST_MAX_BYTES, &data, err);
    if (result == ERR_NOT_FOUND)
        return error_reason(err, result, "snapshot_lost", "the object store has no %s", key);
    if (result == ERR_TOO_LARGE)
        return damaged(err, key, "damaged: it is too large");
    if (result < 0)
        return result;

    result = manifest_decode(&data, ret, err);
    if (result == ERR_UNSUPPORTED)
        return error_wrap(err, "object %s", key);
    return result < 0 ? damaged(err, key, err->message) : 0;
}

int vault_get_manifest(const struct vault *vault, const char *id, struct manifest *ret,
                       struct error *err)
{
    AUTO_FREE char *key = xasprintf(VAULT_SNAPSHOTS "%s", id);
    int result = snapshots_check_id(id, err) ?: vault_read_manifest(vault, key, ret, err);
    if (result != 0)
        return error_failure(result);
    if (text_equal(ret->snapshot->snapshot_id, id))
        return 0;
    manifest_free(ret);
    return damaged(err, key, "damaged: it is the manifest of another snapshot");
}

struct search {
    const struct vault *vault;
    const struct manifest *manifest;
    const struct listing *notes;
};

static int look_for_chunk(void *arg, size_t index, struct error *err)
{
    const struct search *search = arg;
    size_t file;
    struct chunk *chunk = manifest_chunk(search->manifest, index, &file);
    AUTO_FREE char *key = vault_chunk_key(chunk->digest);
    int found = objects_has(search->vault->objects, search->vault->task, key, err);
    chunk->missing = found != 1;
    for (size_t i = 0; i < search->notes->count; i++)
        if (text_equal(text_after(search->notes->items[i].key, VAULT_DAMAGED) ?: "", chunk->digest))
            chunk->missing = true;
    return MIN(found, 0);
}

int vault_find_missing(const struct vault *vault, const struct manifest *manifest,
                       const struct listing *notes, struct error *err)
{
    struct search search = {vault, manifest, notes};
    return task_each(vault->task, manifest_chunk_count(manifest), look_for_chunk, &search, err);
}

int vault_holds(const struct vault *vault, const Store__Snapshot *snapshot, struct error *err)
{
    AUTO(manifest_free) struct manifest manifest = {0};
    int result = vault_get_manifest(vault, snapshot->snapshot_id, &manifest, err);
    if (result < 0)
        return result == ERR_NOT_FOUND || result == ERR_PRECONDITION ? 0 : result;
    if (!manifest_describes(&manifest, snapshot))
        return 0;

    AUTO(listing_free) struct listing notes = {0};
    if (objects_list(vault->objects, vault->task, VAULT_NOTES, &notes, err) < 0 ||
        vault_find_missing(vault, &manifest, &notes, err) < 0)
        return err->code;
    for (size_t i = 0, file; i < manifest_chunk_count(&manifest); i++)
        if (manifest_chunk(&manifest, i, &file)->missing)
            return 0;
    return 1;
}

int vault_forget(const struct vault *vault, const char *id, struct error *err)
{
    AUTO_FREE char *key = xasprintf(VAULT_SNAPSHOTS "%s", id);
    AUTO_FREE char *prefix = xasprintf(VAULT_UPLOADS "%s.", id);
    AUTO(listing_free) struct listing doomed = {0};
    listing_add(&doomed, key, 0);
    if (snapshots_check_id(id, err) < 0 ||
        objects_list(vault->objects, vault->task, prefix, &doomed, err) < 0)
        return err->code;
    for (size_t i = 0; i < doomed.count; i++)
        if (objects_delete(vault->objects, vault->task, doomed.items[i].key, err) < 0)
            return err->code;
    return 0;
}

int64_t vault_clock_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec;
}
