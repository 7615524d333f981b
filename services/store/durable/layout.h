/* Where the pages of one file are kept. A chunk is a pack of pages that is named by its SHA-256,
 * and a run says that some of a chunk's pages are some of the file's. Pages in no run are zero. */
#pragma once

#include "base/id.h"
#include "base/mem.h"

#define PAGE_BYTES ((size_t)4096)
#define CHUNK_MAX_PAGES 1024U
#define FILE_MAX_BYTES (UINT64_C(1) << 41)
#define NONE UINT32_MAX

struct run {
    uint32_t page, pages;
    uint32_t chunk, chunk_page;
    uint32_t next; /* the chunk's next run, or NONE */
};

struct chunk {
    char digest[DIGEST_SIZE];
    uint32_t pages;
    uint32_t first_run, used_pages;

    /* Not stored. */
    uint32_t inherited_from; /* its index in the ancestor's layout, or NONE */
    bool missing;            /* from where the transfer in hand is to bring it */
};

/* Zeroed is empty. Runs rise and do not overlap. The last page is padded with zeros. */
struct layout {
    uint64_t size_bytes;
    struct chunk *chunks;
    struct run *runs;
    uint32_t chunk_count, run_count;
};

/* Returns its index. */
uint32_t layout_add_chunk(struct layout *layout, const char *digest, uint32_t pages);
/* Extends the last run if this one carries it on. */
void layout_add_run(struct layout *layout, struct run run);
/* Sets `next`, `first_run` and `used_pages`, once all runs are there. */
void layout_link(struct layout *layout);
/* The index of the first run that ends after the page, or run_count. */
uint32_t layout_find(const struct layout *layout, uint32_t page);
void layout_free(struct layout *layout);

static inline uint32_t pages_for(uint64_t size_bytes)
{
    return (uint32_t)((size_bytes + PAGE_BYTES - 1) / PAGE_BYTES);
}
