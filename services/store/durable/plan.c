#include "durable/plan.h"

#include "durable/pages.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

/* A chunk ends at the end of the first aligned window where it has its least size. */
#define WINDOW_PAGES 512U
#define CHUNK_MIN_PAGES 256U
_Static_assert(WINDOW_PAGES + CHUNK_MIN_PAGES <= CHUNK_MAX_PAGES, "a chunk has a largest size");

/* Shorter gaps between new pages are stored as zeros: each gap costs a run, and an extent. */
#define GAP_MIN_PAGES 16U

/* What is left of a chunk is packed anew once it is this little. That bounds what a fetch reads in
 * vain, and the number of chunks after many generations. */
#define SPARSE_RATIO 4U
#define SMALL_PAGES 16U

enum verdict {
    ZERO,
    SAME,
    FRESH,
    UNREAD
};

struct survey {
    int fd;
    const struct ancestor *ancestor;
    uint32_t ancestor_pages; /* its whole ones */
    /* A run's chunk is the ancestor's, or NONE for fresh pages. */
    struct layout *draft;

    /* The window in hand. */
    uint32_t page, pages;
    enum verdict verdicts[WINDOW_PAGES];
    uint64_t addresses[WINDOW_PAGES], old_addresses[WINDOW_PAGES];
    char data[WINDOW_PAGES * PAGE_BYTES], old_data[WINDOW_PAGES * PAGE_BYTES];
};

static uint32_t stretch_end(const struct survey *survey, uint32_t start)
{
    uint32_t end = start + 1;
    while (end < survey->pages && survey->verdicts[end] == survey->verdicts[start])
        end++;
    return end;
}

static void judge_by_address(struct survey *survey)
{
    for (uint32_t i = 0; i < survey->pages; i++) {
        uint64_t address = survey->addresses[i];
        if (address == ADDRESS_HOLE)
            survey->verdicts[i] = ZERO;
        else if (survey->page + i < survey->ancestor_pages && address != ADDRESS_UNKNOWN &&
                 address == survey->old_addresses[i])
            survey->verdicts[i] = SAME;
        else
            survey->verdicts[i] = UNREAD;
    }
}

/* A page may have been written with what it held already, as all are by a full capture. */
static int judge_by_content(struct survey *survey, uint32_t start, uint32_t end, struct error *err)
{
    static const char zeros[PAGE_BYTES];
    uint32_t page = survey->page + start;
    uint32_t old_pages =
        page < survey->ancestor_pages ? MIN(end - start, survey->ancestor_pages - page) : 0;
    if (pages_read(survey->fd, page, end - start, survey->data, err) < 0 ||
        (old_pages && pages_read(survey->ancestor->fd, page, old_pages, survey->old_data, err) < 0))
        return err->code;

    for (uint32_t i = 0; i < end - start; i++) {
        const char *data = survey->data + i * PAGE_BYTES;
        if (i < old_pages && memcmp(data, survey->old_data + i * PAGE_BYTES, PAGE_BYTES) == 0)
            survey->verdicts[start + i] = SAME;
        else
            survey->verdicts[start + i] = memcmp(data, zeros, PAGE_BYTES) == 0 ? ZERO : FRESH;
    }
    return 0;
}

static void inherit(struct survey *survey, uint32_t page, uint32_t end)
{
    const struct layout *old = survey->ancestor->layout;
    for (uint32_t i = layout_find(old, page); i < old->run_count && old->runs[i].page < end; i++) {
        struct run run = old->runs[i];
        uint32_t skipped = MAX(page, run.page) - run.page;
        run.pages = MIN(end, run.page + run.pages) - run.page - skipped;
        run.page += skipped;
        run.chunk_page += skipped;
        layout_add_run(survey->draft, run);
    }
}

static int survey_window(struct survey *survey, struct error *err)
{
    const enum verdict *verdicts = survey->verdicts;
    judge_by_address(survey);
    for (uint32_t start = 0, end; start < survey->pages; start = end) {
        end = stretch_end(survey, start);
        if (verdicts[start] == UNREAD && judge_by_content(survey, start, end, err) < 0)
            return err->code;
    }

    for (uint32_t start = 0, end; start < survey->pages; start = end) {
        end = stretch_end(survey, start);
        bool short_gap = end - start < GAP_MIN_PAGES && start > 0 && end < survey->pages &&
                         verdicts[start - 1] == FRESH && verdicts[end] == FRESH;
        struct run fresh = {.page = survey->page + start, .pages = end - start, .chunk = NONE};
        if (verdicts[start] == SAME)
            inherit(survey, survey->page + start, survey->page + end);
        else if (verdicts[start] == FRESH || short_gap)
            layout_add_run(survey->draft, fresh);
    }
    return 0;
}

static int survey_file(struct task *task, int fd, const struct ancestor *ancestor,
                       struct layout *draft, struct error *err)
{
    AUTO_FREE struct survey *survey = xcalloc(1, sizeof(*survey));
    survey->fd = fd;
    survey->ancestor = ancestor;
    survey->ancestor_pages = (uint32_t)(ancestor->layout->size_bytes / PAGE_BYTES);
    survey->draft = draft;
    AUTO(extents_free) struct extents *extents = extents_new(fd);
    AUTO(extents_free) struct extents *old_extents = extents_new(ancestor->fd);

    uint32_t end = pages_for(draft->size_bytes);
    for (uint32_t page = 0;; page += WINDOW_PAGES) {
        if (task_check(task, err) < 0 || extents_seek(extents, &page, err) < 0)
            return err->code;
        if (page >= end)
            return 0;
        survey->page = page -= page % WINDOW_PAGES;
        survey->pages = MIN(WINDOW_PAGES, end - page);
        if (extents_locate(extents, page, survey->pages, survey->addresses, err) < 0 ||
            (page < survey->ancestor_pages &&
             extents_locate(old_extents, page, survey->pages, survey->old_addresses, err) < 0) ||
            survey_window(survey, err) < 0)
            return err->code;
    }
}

/* Adds the ancestor's chunks that are worth keeping. Returns each one's new index, or NONE. */
static uint32_t *keep_chunks(const struct layout *draft, const struct layout *old,
                             struct layout *out)
{
    uint32_t *table = xcalloc(old->chunk_count + 1, sizeof(*table));
    for (uint32_t i = 0; i < draft->run_count; i++)
        if (draft->runs[i].chunk != NONE)
            table[draft->runs[i].chunk] += draft->runs[i].pages;

    for (uint32_t i = 0; i < old->chunk_count; i++) {
        const struct chunk *chunk = &old->chunks[i];
        uint32_t used_pages = table[i];
        table[i] = NONE;
        if (chunk->missing || used_pages < SMALL_PAGES || used_pages * SPARSE_RATIO < chunk->pages)
            continue;
        table[i] = layout_add_chunk(out, chunk->digest, chunk->pages);
        out->chunks[table[i]].inherited_from = i;
    }
    return table;
}

struct packer {
    uint32_t chunk, window;
};

static void pack(struct packer *packer, uint32_t page, uint32_t end, struct layout *out)
{
    for (uint32_t pages; page < end; page += pages) {
        uint32_t window = page / WINDOW_PAGES;
        if (packer->chunk == NONE ||
            (window != packer->window && out->chunks[packer->chunk].pages >= CHUNK_MIN_PAGES))
            packer->chunk = layout_add_chunk(out, "", 0);
        packer->window = window;

        struct chunk *chunk = &out->chunks[packer->chunk];
        pages = MIN(end, (window + 1) * WINDOW_PAGES) - page;
        layout_add_run(out, (struct run){page, pages, packer->chunk, chunk->pages, NONE});
        chunk->pages += pages;
    }
}

static void assign_chunks(const struct layout *draft, const struct layout *old, struct layout *out)
{
    AUTO_FREE uint32_t *kept = keep_chunks(draft, old, out);
    struct packer packer = {.chunk = NONE};
    for (uint32_t i = 0; i < draft->run_count; i++) {
        struct run run = draft->runs[i];
        run.chunk = run.chunk == NONE ? NONE : kept[run.chunk];
        if (run.chunk == NONE)
            pack(&packer, run.page, run.page + run.pages, out);
        else
            layout_add_run(out, run);
    }
    layout_link(out);
}

struct naming {
    int fd;
    struct layout *layout;
};

static int name_chunk(void *arg, size_t index, struct error *err)
{
    const struct naming *naming = arg;
    struct chunk *chunk = &naming->layout->chunks[index];
    if (chunk->inherited_from != NONE)
        return 0;
    AUTO_FREE char *data = xmalloc(chunk->pages * PAGE_BYTES);
    return pages_gather(naming->fd, naming->layout, chunk, data, chunk->digest, err);
}

int plan_file(struct task *task, int fd, const struct ancestor *ancestor, struct layout *ret,
              struct error *err)
{
    static const struct layout empty;
    static const struct ancestor nobody = {.fd = -1, .layout = &empty};
    ancestor = ancestor ?: &nobody;
    struct stat file;
    if (fstat(fd, &file) < 0)
        return error_errno(err, errno, "examine a snapshot's file");
    if ((uint64_t)file.st_size > FILE_MAX_BYTES)
        return error_set(err, ERR_TOO_LARGE, "a snapshot's file is limited to 2 TiB");

    AUTO(layout_free) struct layout draft = {.size_bytes = (uint64_t)file.st_size};
    if (survey_file(task, fd, ancestor, &draft, err) < 0)
        return err->code;
    AUTO(layout_free) struct layout layout = {.size_bytes = draft.size_bytes};
    assign_chunks(&draft, ancestor->layout, &layout);
    if (task_each(task, layout.chunk_count, name_chunk, &(struct naming){fd, &layout}, err) < 0)
        return err->code;
    *ret = layout;
    layout = (struct layout){0};
    return 0;
}
