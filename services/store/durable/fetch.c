#include "durable/fetch.h"

#include "durable/copy.h"
#include "durable/pages.h"
#include "files.h"
#include "snapshots.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

struct fetch {
    const struct vault *vault;
    struct manifest manifest;
    struct copy *ancestor;
    uint64_t size_bytes;

    char *path;
    int dir_fd, fds[VM_FILE_COUNT];
};

static bool has_run(const struct layout *old, const struct run *run, const char *digest)
{
    uint32_t index = layout_find(old, run->page);
    if (index == old->run_count || (run->page + run->pages) * PAGE_BYTES > old->size_bytes)
        return false;
    const struct run *outer = &old->runs[index];
    return outer->page <= run->page && run->page + run->pages <= outer->page + outer->pages &&
           outer->chunk_page + (run->page - outer->page) == run->chunk_page &&
           text_equal(old->chunks[outer->chunk].digest, digest);
}

static void find_missing(struct fetch *fetch, size_t file)
{
    const struct layout *layout = &fetch->manifest.files[file];
    for (uint32_t i = 0; i < layout->run_count; i++) {
        struct chunk *chunk = &layout->chunks[layout->runs[i].chunk];
        if (chunk->missing || (fetch->ancestor && has_run(&fetch->ancestor->manifest.files[file],
                                                          &layout->runs[i], chunk->digest)))
            continue;
        chunk->missing = true;
        fetch->size_bytes += chunk->used_pages * PAGE_BYTES;
    }
}

int fetch_begin(const struct vault *vault, const char *id, struct fetch **ret, struct error *err)
{
    struct fetch *fetch = xcalloc(1, sizeof(*fetch));
    fetch->vault = vault;
    fetch->dir_fd = -1;
    memset(fetch->fds, -1, sizeof(fetch->fds));
    if (vault_get_manifest(vault, id, &fetch->manifest, err) < 0 ||
        copy_open_ancestor(vault->pool, vault->task, fetch->manifest.snapshot->lineage,
                           &fetch->ancestor, err) < 0) {
        fetch_free(fetch);
        return error_failure(err->code);
    }
    for (size_t file = 0; file < VM_FILE_COUNT; file++)
        find_missing(fetch, file);
    fetch->path = xasprintf("incoming/%s", id);
    vault->task->total_bytes = fetch->size_bytes;
    *ret = fetch;
    return 0;
}

uint64_t fetch_size_bytes(const struct fetch *fetch)
{
    return fetch->size_bytes;
}

static int clone_from_ancestor(const struct fetch *fetch, size_t file, struct error *err)
{
    const struct layout *layout = &fetch->manifest.files[file];
    int from_fd = fetch->ancestor->fds[file];
    uint32_t start = 0;
    uint32_t end = 0;
    for (uint32_t i = 0; i < layout->run_count; i++) {
        const struct run *run = &layout->runs[i];
        if (layout->chunks[run->chunk].missing)
            continue;
        if (run->page != end) {
            if (task_check(fetch->vault->task, err) < 0 ||
                pages_clone(from_fd, fetch->fds[file], start, end - start, err) < 0)
                return err->code;
            start = run->page;
        }
        end = run->page + run->pages;
    }
    return pages_clone(from_fd, fetch->fds[file], start, end - start, err);
}

static int remove_files(struct fetch *fetch, struct error *err)
{
    for (size_t i = 0; i < VM_FILE_COUNT; i++)
        close_fd(&fetch->fds[i]);
    close_fd(&fetch->dir_fd);
    return fetch->path ? fs_remove_tree(fetch->vault->pool->fd, fetch->path, err) : 0;
}

static int create_files(struct fetch *fetch, struct error *err)
{
    fetch->dir_fd = files_make_dir(fetch->vault->pool->fd, fetch->path, err);
    if (fetch->dir_fd < 0)
        return fetch->dir_fd;
    for (size_t i = 0; i < snapshots_file_count(fetch->manifest.snapshot); i++) {
        uint64_t padded_bytes = pages_for(fetch->manifest.files[i].size_bytes) * PAGE_BYTES;
        if ((fetch->fds[i] = files_create(fetch->dir_fd, vm_files[i], 0600, err)) < 0 ||
            files_resize(fetch->fds[i], padded_bytes, err) < 0 ||
            (fetch->ancestor && clone_from_ancestor(fetch, i, err) < 0))
            return err->code;
    }
    return 0;
}

static int download_chunk(void *arg, size_t index, struct error *err)
{
    const struct fetch *fetch = arg;
    size_t file;
    const struct chunk *chunk = manifest_chunk(&fetch->manifest, index, &file);
    if (!chunk->missing)
        return 0;
    AUTO_FREE char *data = xmalloc(chunk->pages * PAGE_BYTES);
    if (vault_get_chunk(fetch->vault, chunk, data, err) < 0)
        return err->code;

    const struct run *runs = fetch->manifest.files[file].runs;
    for (uint32_t i = chunk->first_run; i != NONE; i = runs[i].next)
        if (pages_write(fetch->fds[file], runs[i].page, runs[i].pages,
                        data + runs[i].chunk_page * PAGE_BYTES, err) < 0)
            return err->code;
    fetch->vault->task->done_bytes += chunk->used_pages * PAGE_BYTES;
    return 0;
}

/* A chunk is rightly gone if another node has purged the snapshot meanwhile. */
static int explain_damage(const struct fetch *fetch, struct error *err)
{
    const char *id = fetch->manifest.snapshot->snapshot_id;
    AUTO(manifest_free) struct manifest again = {0};
    struct error lost;
    if (vault_get_manifest(fetch->vault, id, &again, &lost) == ERR_NOT_FOUND)
        *err = lost;
    return error_wrap(err, "snapshot %s", id);
}

int fetch_download(struct fetch *fetch, struct error *err)
{
    fetch->vault->task->done_bytes = 0;
    if (remove_files(fetch, err) < 0 ||
        pool_check_room(fetch->vault->pool, fetch->size_bytes, err) < 0 ||
        create_files(fetch, err) < 0)
        return err->code;
    int result = task_each(fetch->vault->task, manifest_chunk_count(&fetch->manifest),
                           download_chunk, fetch, err);
    if (result < 0)
        return result == ERR_PRECONDITION ? explain_damage(fetch, err) : result;

    for (size_t i = 0; i < snapshots_file_count(fetch->manifest.snapshot); i++) {
        if (files_resize(fetch->fds[i], fetch->manifest.files[i].size_bytes, err) < 0)
            return err->code;
        /* The reflink would write them out too, but need not tell of a failure. */
        if (fdatasync(fetch->fds[i]) < 0)
            return error_errno(err, errno, "write a snapshot's file");
    }
    return 0;
}

int fetch_finish(struct fetch *fetch, struct error *err)
{
    if (snapshots_seal(fetch->vault->pool, fetch->dir_fd, fetch->manifest.snapshot, err) < 0)
        return err->code;
    copy_remember(fetch->vault->pool, &fetch->manifest);
    return 0;
}

void fetch_free(struct fetch *fetch)
{
    if (!fetch)
        return;
    struct error err;
    if (remove_files(fetch, &err) < 0)
        log_warn("cannot remove the files of a fetch", LOG_ERROR(&err));
    free(fetch->path);
    copy_close(&fetch->ancestor);
    manifest_free(&fetch->manifest);
    free(fetch);
}
