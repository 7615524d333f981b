/* A watch lasts as long as its connection. While the host is slow, events wait in the kernel's
 * queue, and are lost when that is full: a reader never holds up the workload. */
#include "watches/watches.h"

#include "watches/common.h"
#include "watches/directory.h"
#include "watches/kept.h"
#include "watches/tracker.h"

#include "base/mem.h"
#include "loop/loop.h"

/* With the tracker's roots and the kept watches, this leaves root some of the kernel's 128 inotify
 * instances. */
#define WATCHES_MAX 32
/* Between batches, in which the kernel merges the events of a busy writer. */
#define GATHER_MS 10
#define RECHECK_MS 2000

struct watch {
    int fd;
    struct coro *sender;
};

static size_t watch_count;

static void await_hangup(void *arg)
{
    struct watch *watch = arg;
    /* The host sends nothing after its request, so anything to read is the end. */
    if (coro_wait_fd(watch->fd, WAIT_READ, NO_DEADLINE) == 0)
        coro_cancel(watch->sender);
}

static int send_changes(int fd, struct tree *tree, const struct view *view, struct error *err)
{
    AUTO(tree_batch_free) struct tree_batch batch = {0};
    if (view_send(fd, view, &batch, false, err) < 0)
        return err->code;
    for (int more = 0; !batch.gone;) {
        if (!more && coro_sleep(GATHER_MS) == 0)
            coro_wait_fd(tree_fd(tree), WAIT_READ, deadline_in(RECHECK_MS));
        if (coro_is_canceled())
            return wait_error(err, ERR_CANCELED, "wait for changes");
        more = tree_read(tree, &batch, err);
        if ((batch.count > 0 || batch.lost || batch.gone) &&
            view_send(fd, view, &batch, false, err) < 0)
            return err->code;
        if (more < 0)
            return more;
    }
    return 0;
}

static int watch_root(int fd, const struct view *view, bool recursive, struct error *err)
{
    if (watch_count == WATCHES_MAX)
        return error_set(err, ERR_LIMIT, "the sandbox has %d open watches already", WATCHES_MAX);

    watch_count++;
    struct tree *tree = NULL;
    int result =
        tree_open(&(struct tree_spec){.root = view->root, .recursive = recursive}, &tree, err);
    if (result == 0) {
        struct watch watch = {fd, coro_self()};
        struct coro *lookout = coro_start(await_hangup, &watch);
        result = send_changes(fd, tree, view, err);
        coro_stop(lookout);
        tree_close(tree);
    }
    watch_count--;
    return result;
}

static int watch_path(int fd, const char *user, const Guest__WatchPath *call, struct error *err)
{
    AUTO(view_free) struct view view = {0};
    return watches_resolve(user, call->path, &view.root, err)
               ?: watch_root(fd, &view, call->recursive, err);
}

static int watch_directory(int fd, const char *user, const Guest__WatchDirectory *call,
                           struct error *err)
{
    AUTO(view_free) struct view view = {.is_relative = true, .has_entries = call->with_entries};
    if (directory_resolve(user, call, &view.root, err) < 0)
        return err->code;
    return *call->keep_as ? kept_open(fd, call->keep_as, &view, call->recursive, err)
                          : watch_root(fd, &view, call->recursive, err);
}

int watches_answer(int fd, const Guest__WatchCall *call, struct error *err)
{
    switch (call->verb_case) {
    case GUEST__WATCH_CALL__VERB_WATCH:
        return watch_path(fd, call->user, call->watch, err);
    case GUEST__WATCH_CALL__VERB_ENABLE:
        return tracker_enable(fd, call->user, call->enable, err);
    case GUEST__WATCH_CALL__VERB_DISABLE:
        return tracker_disable(fd, err);
    case GUEST__WATCH_CALL__VERB_LIST:
        return tracker_list(fd, call->list, err);
    case GUEST__WATCH_CALL__VERB_DIRECTORY:
        return watch_directory(fd, call->user, call->directory, err);
    case GUEST__WATCH_CALL__VERB_DRAIN:
        return kept_drain(fd, call->drain, err);
    case GUEST__WATCH_CALL__VERB_FORGET:
        return kept_forget(fd, call->forget, err);
    default:
        return error_set(err, ERR_UNSUPPORTED, "the sandbox's agent does not know this call");
    }
}
