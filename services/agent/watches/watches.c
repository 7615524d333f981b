/* A watch lasts as long as its connection. While the host is slow, events wait in the kernel's
 * queue, and are lost when that is full: a reader never holds up the workload. */
#include "watches/watches.h"

#include "watches/common.h"
#include "watches/tracker.h"
#include "watches/tree.h"

#include "base/mem.h"
#include "loop/loop.h"

#include <string.h>

/* With the tracker's roots, this leaves root most of the kernel's 128 inotify instances. */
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

static int send_batch(int fd, const struct tree_batch *batch, struct error *err)
{
    AUTO_FREE Guest__WatchEvent *items = xcalloc(batch->count + 1, sizeof(*items));
    AUTO_FREE Guest__WatchEvent **pointers = xcalloc(batch->count + 1, sizeof(Guest__WatchEvent *));
    for (size_t i = 0; i < batch->count; i++) {
        char *path = batch->changes[i].path;
        guest__watch_event__init(&items[i]);
        items[i].path = (ProtobufCBinaryData){strlen(path), (uint8_t *)path};
        items[i].kind = batch->changes[i].kind;
        pointers[i] = &items[i];
    }
    Guest__WatchEvents events = GUEST__WATCH_EVENTS__INIT;
    events.events = pointers;
    events.n_events = batch->count;
    events.lost = batch->lost;
    events.gone = batch->gone;
    Guest__WatchReply reply = GUEST__WATCH_REPLY__INIT;
    reply.kind_case = GUEST__WATCH_REPLY__KIND_EVENTS;
    reply.events = &events;
    return watches_send(fd, &reply, NO_DEADLINE, err);
}

static int send_changes(int fd, struct tree *tree, struct error *err)
{
    AUTO(tree_batch_free) struct tree_batch batch = {0};
    if (send_batch(fd, &batch, err) < 0)
        return err->code;
    for (int more = 0; !batch.gone;) {
        if (!more && coro_sleep(GATHER_MS) == 0)
            coro_wait_fd(tree_fd(tree), WAIT_READ, deadline_in(RECHECK_MS));
        if (coro_is_canceled())
            return wait_error(err, ERR_CANCELED, "wait for changes");
        more = tree_read(tree, &batch, err);
        if ((batch.count > 0 || batch.lost || batch.gone) && send_batch(fd, &batch, err) < 0)
            return err->code;
        if (more < 0)
            return more;
    }
    return 0;
}

static int watch_path(int fd, const char *user, const Guest__WatchPath *call, struct error *err)
{
    AUTO_FREE char *root = NULL;
    if (watches_resolve(user, call->path, &root, err) < 0)
        return err->code;
    if (watch_count == WATCHES_MAX)
        return error_set(err, ERR_LIMIT, "the sandbox has %d open watches already", WATCHES_MAX);

    watch_count++;
    struct tree *tree = NULL;
    int result =
        tree_open(&(struct tree_spec){.root = root, .recursive = call->recursive}, &tree, err);
    if (result == 0) {
        struct watch watch = {fd, coro_self()};
        struct coro *lookout = coro_start(await_hangup, &watch);
        result = send_changes(fd, tree, err);
        coro_stop(lookout);
        tree_close(tree);
    }
    watch_count--;
    return result;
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
    default:
        return error_set(err, ERR_UNSUPPORTED, "the sandbox's agent does not know this call");
    }
}
