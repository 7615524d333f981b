/* Each input is tried as it is, and as the message inside a manifest whose checksum is right. */
#include "durable/manifest.h"

#include "crypto/sha256.h"

#include <assert.h>
#include <string.h>
#include <zstd.h>

static void check_layout(const struct layout *layout)
{
    uint64_t end = 0;
    for (uint32_t i = 0; i < layout->run_count; i++) {
        const struct run *run = &layout->runs[i];
        assert(run->page >= end && run->pages > 0 && layout_find(layout, run->page) == i);
        end = (uint64_t)run->page + run->pages;
        assert((end - 1) * PAGE_BYTES < layout->size_bytes);
        assert((uint64_t)run->chunk_page + run->pages <= layout->chunks[run->chunk].pages);
        assert(layout->chunks[run->chunk].pages <= CHUNK_MAX_PAGES);
    }
}

static void try(const struct buf *data)
{
    struct error err;
    AUTO(manifest_free) struct manifest manifest = {0};
    if (manifest_decode(data, &manifest, &err) < 0)
        return;
    AUTO_BUF struct buf encoded = {0};
    AUTO(manifest_free) struct manifest again = {0};
    assert(manifest_encode(&manifest, &encoded, &err) == 0);
    assert(manifest_decode(&encoded, &again, &err) == 0);
    for (size_t i = 0; i < VM_FILE_COUNT; i++) {
        const struct layout *layout = &manifest.files[i];
        check_layout(layout);
        assert(again.files[i].run_count == layout->run_count);
        assert(!layout->run_count || memcmp(again.files[i].runs, layout->runs,
                                            layout->run_count * sizeof(struct run)) == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf text = {0};
    buf_append(&text, data, size);
    try(&text);

    AUTO_FREE char *frame = xmalloc(ZSTD_compressBound(size));
    size_t length = ZSTD_compress(frame, ZSTD_compressBound(size), data, size, 1);
    char digest[DIGEST_SIZE];
    sha256_hex(frame, length, digest);
    buf_clear(&text);
    buf_printf(&text, "1\n%s\n", digest);
    buf_append(&text, frame, length);
    try(&text);
    return 0;
}
