/* Each watch has a follower, which reads changes as they come so that new directories are watched
 * at once. One lock covers the calls, so that a watch is not forgotten under another call. */
#include "watches/kept.h"

#include "base/mem.h"
#include "base/text.h"
#include "loop/loop.h"

#include <string.h>

#define KEPT_MAX 64
#define ID_MAX_BYTES 64
#define CHANGES_MAX 10000
/* For the changes of all watches. The workload's memory limit leaves the agent little. */
#define ALL_CHANGES_MAX_BYTES MIB(4)
#define CHANGE_OVERHEAD_BYTES 48
#define GATHER_MS 10
#define PATIENCE_MS 20000
/* Enough to empty the kernel's queue, while a workload that never rests holds up no call. */
#define READS_MAX 256

struct kept {
    char *id;
    struct view view;
    struct tree *tree;
    struct lock reading;
    struct coro *follower;
    struct tree_batch waiting;
    bool is_gone;
    LIST_ENTRY(kept) link;
};

static LIST_HEAD(, kept) all;
static size_t kept_count, all_changes_bytes;
static struct lock calling;

static size_t size_of(const struct tree_batch *batch)
{
    return batch->path_bytes + batch->count * CHANGE_OVERHEAD_BYTES;
}

static void keep_changes(struct kept *kept, struct tree_batch *batch)
{
    struct tree_batch *waiting = &kept->waiting;
    if (waiting->count + batch->count > CHANGES_MAX ||
        all_changes_bytes + size_of(batch) > ALL_CHANGES_MAX_BYTES) {
        waiting->lost = true;
        return;
    }
    waiting->changes =
        xreallocarray(waiting->changes, waiting->count + batch->count + 1, sizeof(*batch->changes));
    for (size_t i = 0; i < batch->count; i++)
        waiting->changes[waiting->count++] = batch->changes[i];
    waiting->path_bytes += batch->path_bytes;
    all_changes_bytes += size_of(batch);
    batch->count = 0;
}

/* The caller frees the result. */
static struct tree_batch take_changes(struct kept *kept)
{
    struct tree_batch batch = kept->waiting;
    kept->waiting = (struct tree_batch){0};
    all_changes_bytes -= size_of(&batch);
    return batch;
}

/* Returns 1 if more is waiting. */
static int catch_up(struct kept *kept, int64_t deadline)
{
    int more = lock_acquire(&kept->reading, deadline);
    if (more < 0)
        return more;
    more = 1;
    for (int reads = 0; more && !kept->is_gone && !coro_is_canceled() && reads < READS_MAX;
         reads++) {
        AUTO(tree_batch_free) struct tree_batch batch = {0};
        struct error ignored;
        more = tree_read(kept->tree, &batch, &ignored);
        keep_changes(kept, &batch);
        kept->waiting.lost |= batch.lost || more < 0;
        kept->is_gone = batch.gone;
    }
    lock_release(&kept->reading);
    return more && !kept->is_gone;
}

static void follow(void *arg)
{
    struct kept *kept = arg;
    for (int more = 0; more >= 0 && !kept->is_gone; more = catch_up(kept, NO_DEADLINE))
        if (coro_sleep(GATHER_MS) < 0 ||
            (!more && coro_wait_fd(tree_fd(kept->tree), WAIT_READ, NO_DEADLINE) < 0))
            return;
}

static void destroy(struct kept *kept)
{
    LIST_REMOVE(kept, link);
    kept_count--;
    coro_stop(kept->follower);
    tree_close(kept->tree);
    struct tree_batch batch = take_changes(kept);
    tree_batch_free(&batch);
    view_free(&kept->view);
    free(kept->id);
    free(kept);
}

static int fail_for_wait(int code, struct error *err)
{
    if (code == ERR_TIMEOUT)
        return error_set(err, ERR_PRECONDITION, "the filesystem of a watcher does not answer");
    return wait_error(err, code, "wait for a watcher");
}

static int enter(struct error *err)
{
    int result = lock_acquire(&calling, deadline_in(PATIENCE_MS));
    return result < 0 ? fail_for_wait(result, err) : 0;
}

static int leave(int result)
{
    lock_release(&calling);
    return result;
}

static int send_nothing(int fd, struct error *err)
{
    return view_send(fd, &(struct view){0}, &(struct tree_batch){0}, true, err);
}

static int add(const char *id, struct view *view, bool recursive, struct error *err)
{
    if (strlen(id) > ID_MAX_BYTES)
        return error_set(err, ERR_INVALID, "a watcher's id has up to %d bytes", ID_MAX_BYTES);
    if (kept_count == KEPT_MAX)
        return error_set(err, ERR_LIMIT, "the sandbox has %d watchers already: stop some",
                         KEPT_MAX);
    struct tree *tree = NULL;
    if (tree_open(&(struct tree_spec){.root = view->root, .recursive = recursive}, &tree, err) < 0)
        return err->code;

    struct kept *kept = xmalloc(sizeof(*kept));
    *kept = (struct kept){.id = xstrdup(id), .view = *view, .tree = tree};
    view->root = NULL;
    kept->follower = coro_start(follow, kept);
    LIST_INSERT_HEAD(&all, kept, link);
    kept_count++;
    return 0;
}

int kept_open(int fd, const char *id, struct view *view, bool recursive, struct error *err)
{
    return enter(err) ?: leave(add(id, view, recursive, err)) ?: send_nothing(fd, err);
}

static struct kept *find(const char *id, struct error *err)
{
    struct kept *kept;
    LIST_FOREACH(kept, &all, link) {
        if (text_equal(kept->id, id))
            return kept;
    }
    error_fill(err, ERR_NOT_FOUND, "", "no such watcher");
    return NULL;
}

/* Gives a view of its own, since the watch may go while its changes are sent. */
static int collect(const char *id, struct view *view, struct tree_batch *batch, struct error *err)
{
    struct kept *kept = find(id, err);
    if (!kept)
        return ERR_NOT_FOUND;
    int result = catch_up(kept, deadline_in(PATIENCE_MS));
    if (result < 0 || coro_is_canceled())
        return fail_for_wait(result < 0 ? result : ERR_CANCELED, err);
    *view = kept->view;
    view->root = xstrdup(kept->view.root);
    *batch = take_changes(kept);
    return 0;
}

int kept_drain(int fd, const char *id, struct error *err)
{
    AUTO(view_free) struct view view = {0};
    AUTO(tree_batch_free) struct tree_batch batch = {0};
    return enter(err)
               ?: leave(collect(id, &view, &batch, err)) ?: view_send(fd, &view, &batch, true, err);
}

static int drop(const char *id, struct error *err)
{
    struct kept *kept = find(id, err);
    if (!kept)
        return ERR_NOT_FOUND;
    destroy(kept);
    return 0;
}

int kept_forget(int fd, const char *id, struct error *err)
{
    return enter(err) ?: leave(drop(id, err)) ?: send_nothing(fd, err);
}

void kept_stop(void)
{
    for (struct kept *kept = LIST_FIRST(&all), *next; kept; kept = next) {
        next = LIST_NEXT(kept, link);
        destroy(kept);
    }
}
