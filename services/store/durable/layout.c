#include "durable/layout.h"

#include "base/text.h"

static void *make_room(void *array, uint32_t count, size_t size)
{
    return count & (count - 1) ? array : xreallocarray(array, (size_t)count * 2 + 1, size);
}

uint32_t layout_add_chunk(struct layout *layout, const char *digest, uint32_t pages)
{
    layout->chunks = make_room(layout->chunks, layout->chunk_count, sizeof(struct chunk));
    struct chunk *chunk = &layout->chunks[layout->chunk_count];
    *chunk = (struct chunk){.pages = pages, .first_run = NONE, .inherited_from = NONE};
    text_copy(chunk->digest, sizeof(chunk->digest), digest);
    return layout->chunk_count++;
}

void layout_add_run(struct layout *layout, struct run run)
{
    struct run *last = layout->run_count ? &layout->runs[layout->run_count - 1] : NULL;
    if (last && last->chunk == run.chunk && last->page + last->pages == run.page &&
        (run.chunk == NONE || last->chunk_page + last->pages == run.chunk_page)) {
        last->pages += run.pages;
        return;
    }
    layout->runs = make_room(layout->runs, layout->run_count, sizeof(struct run));
    layout->runs[layout->run_count++] = run;
}

void layout_link(struct layout *layout)
{
    for (uint32_t i = layout->run_count; i-- > 0;) {
        struct chunk *chunk = &layout->chunks[layout->runs[i].chunk];
        layout->runs[i].next = chunk->first_run;
        chunk->first_run = i;
        chunk->used_pages += layout->runs[i].pages;
    }
}

uint32_t layout_find(const struct layout *layout, uint32_t page)
{
    uint32_t low = 0;
    for (uint32_t high = layout->run_count; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        if (layout->runs[middle].page + layout->runs[middle].pages > page)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void layout_free(struct layout *layout)
{
    free(layout->chunks);
    free(layout->runs);
    *layout = (struct layout){0};
}
