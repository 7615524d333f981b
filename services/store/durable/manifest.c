#include "durable/manifest.h"

#include "record.h"
#include "snapshots.h"

#include "base/text.h"
#include "crypto/sha256.h"

#include <string.h>
#include <zstd.h>

#define MANIFEST_VERSION 1
#define DIGEST_LENGTH (DIGEST_SIZE - 1)
#define RUN_FIELDS 4

static Store__StoredFile *pack_layout(const struct layout *layout)
{
    Store__StoredFile *file = xmalloc(sizeof(*file));
    store__stored_file__init(file);
    file->size_bytes = layout->size_bytes;
    file->n_chunk_digests = file->n_chunk_pages = layout->chunk_count;
    file->chunk_digests = xcalloc(layout->chunk_count + 1, sizeof(char *));
    file->chunk_pages = xcalloc(layout->chunk_count + 1, sizeof(uint32_t));
    for (uint32_t i = 0; i < layout->chunk_count; i++) {
        file->chunk_digests[i] = xstrdup(layout->chunks[i].digest);
        file->chunk_pages[i] = layout->chunks[i].pages;
    }

    file->runs = xcalloc(layout->run_count + 1, RUN_FIELDS * sizeof(uint32_t));
    uint32_t end = 0;
    for (uint32_t i = 0; i < layout->run_count; i++) {
        const struct run *run = &layout->runs[i];
        file->runs[file->n_runs++] = run->page - end;
        file->runs[file->n_runs++] = run->pages;
        file->runs[file->n_runs++] = run->chunk;
        file->runs[file->n_runs++] = run->chunk_page;
        end = run->page + run->pages;
    }
    return file;
}

static int seal(const Store__Manifest *message, struct buf *out, struct error *err)
{
    size_t size = store__manifest__get_packed_size(message);
    size_t bound = ZSTD_compressBound(size);
    if (bound > MANIFEST_MAX_BYTES - KIB(1))
        return error_set(err, ERR_TOO_LARGE, "the snapshot's manifest would be over %zu MiB",
                         MANIFEST_MAX_BYTES >> 20);
    AUTO_FREE uint8_t *packed = xmalloc(size);
    store__manifest__pack(message, packed);
    AUTO_FREE char *frame = xmalloc(bound);
    size_t length = ZSTD_compress(frame, bound, packed, size, ZSTD_CLEVEL_DEFAULT);
    if (ZSTD_isError(length))
        return error_set(err, ERR_INTERNAL, "compress a manifest: %s", ZSTD_getErrorName(length));

    char digest[DIGEST_SIZE];
    sha256_hex(frame, length, digest);
    buf_printf(out, "%d\n%s\n", MANIFEST_VERSION, digest);
    buf_append(out, frame, length);
    return 0;
}

int manifest_encode(const struct manifest *manifest, struct buf *out, struct error *err)
{
    Store__StoredFile *files[VM_FILE_COUNT];
    Store__Manifest message = STORE__MANIFEST__INIT;
    message.snapshot = manifest->snapshot;
    message.files = files;
    message.n_files = snapshots_file_count(manifest->snapshot);
    for (size_t i = 0; i < message.n_files; i++)
        files[i] = pack_layout(&manifest->files[i]);
    int result = seal(&message, out, err);
    for (size_t i = 0; i < message.n_files; i++)
        message_free(files[i]);
    return result;
}

static int damaged(struct error *err, const char *how)
{
    return error_set(err, ERR_INTERNAL, "damaged: %s", how);
}

static int unseal(const struct buf *data, Store__Manifest **ret, struct error *err)
{
    const char *newline = memchr(buf_text(data), '\n', MIN(data->length, 16));
    if (!newline)
        return damaged(err, "it has no version line");
    size_t head = (size_t)(newline - data->data) + 1;
    if (record_check_version(data->data, head, MANIFEST_VERSION, err) < 0)
        return err->code;
    if (data->length < head + DIGEST_SIZE || data->data[head + DIGEST_LENGTH] != '\n')
        return damaged(err, "it has no checksum");

    const char *frame = data->data + head + DIGEST_SIZE;
    size_t length = data->length - head - DIGEST_SIZE;
    char digest[DIGEST_SIZE];
    sha256_hex(frame, length, digest);
    if (memcmp(digest, data->data + head, DIGEST_LENGTH) != 0)
        return damaged(err, "its checksum is wrong");

    unsigned long long size = ZSTD_getFrameContentSize(frame, length);
    if (size > MANIFEST_MAX_BYTES)
        return damaged(err, "it states no size within the limit");
    AUTO_FREE uint8_t *packed = xmalloc(size + 1);
    if (ZSTD_decompress(packed, size, frame, length) != size)
        return damaged(err, "it does not decompress");
    *ret = store__manifest__unpack(NULL, size, packed);
    return *ret ? 0 : damaged(err, "it holds no manifest");
}

static int unpack_layout(const Store__StoredFile *file, struct layout *out, struct error *err)
{
    if (file->size_bytes > FILE_MAX_BYTES || file->n_chunk_digests != file->n_chunk_pages ||
        file->n_runs % RUN_FIELDS != 0)
        return damaged(err, "a file's sizes are wrong");
    out->size_bytes = file->size_bytes;
    for (size_t i = 0; i < file->n_chunk_pages; i++) {
        if (!digest_is_valid(file->chunk_digests[i]) || file->chunk_pages[i] == 0 ||
            file->chunk_pages[i] > CHUNK_MAX_PAGES)
            return damaged(err, "a chunk's name or size is wrong");
        layout_add_chunk(out, file->chunk_digests[i], file->chunk_pages[i]);
    }

    uint64_t end = 0;
    for (size_t i = 0; i < file->n_runs; i += RUN_FIELDS) {
        const uint32_t *fields = &file->runs[i];
        uint64_t page = end + fields[0];
        struct run run = {(uint32_t)page, fields[1], fields[2], fields[3], NONE};
        end = page + run.pages;
        if (run.pages == 0 || end > pages_for(file->size_bytes) || run.chunk >= out->chunk_count ||
            (uint64_t)run.chunk_page + run.pages > out->chunks[run.chunk].pages)
            return damaged(err, "a run lies outside its file or its chunk");
        layout_add_run(out, run);
    }
    layout_link(out);
    return 0;
}

int manifest_decode(const struct buf *data, struct manifest *ret, struct error *err)
{
    AUTO_MESSAGE Store__Manifest *message = NULL;
    int result = unseal(data, &message, err);
    if (!message)
        return error_failure(result);
    const Store__Snapshot *snapshot = message->snapshot;
    if (!snapshot || !snapshot->info || !snapshot->info->shape ||
        message->n_files != snapshots_file_count(snapshot))
        return damaged(err, "it lacks the snapshot's description or a file");

    AUTO(manifest_free) struct manifest manifest = {.snapshot = take(&message->snapshot)};
    for (size_t i = 0; i < message->n_files; i++)
        if (unpack_layout(message->files[i], &manifest.files[i], err) < 0)
            return err->code;
    *ret = manifest;
    manifest = (struct manifest){0};
    return 0;
}

void manifest_free(struct manifest *manifest)
{
    message_free(take(&manifest->snapshot));
    for (size_t i = 0; i < VM_FILE_COUNT; i++)
        layout_free(&manifest->files[i]);
}

bool manifest_describes(const struct manifest *manifest, const Store__Snapshot *snapshot)
{
    return text_equal(manifest->snapshot->snapshot_id, snapshot->snapshot_id) &&
           manifest->snapshot->created_unix_ms == snapshot->created_unix_ms;
}

size_t manifest_chunk_count(const struct manifest *manifest)
{
    size_t count = 0;
    for (size_t i = 0; i < VM_FILE_COUNT; i++)
        count += manifest->files[i].chunk_count;
    return count;
}

struct chunk *manifest_chunk(const struct manifest *manifest, size_t index, size_t *file)
{
    for (*file = 0; *file + 1 < VM_FILE_COUNT && index >= manifest->files[*file].chunk_count;)
        index -= manifest->files[(*file)++].chunk_count;
    return &manifest->files[*file].chunks[index];
}
