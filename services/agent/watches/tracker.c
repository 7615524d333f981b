#include "watches/tracker.h"

#include "watches/common.h"
#include "watches/globs.h"
#include "watches/journal.h"
#include "watches/tree.h"

#include "base/buf.h"
#include "base/text.h"
#include "loop/loop.h"

#include <string.h>

#define ROOTS_MAX 16
#define GLOBS_MAX 256
#define PATIENCE_MS 20000
/* Lets the kernel merge the events of a busy writer. */
#define GATHER_MS 50
/* Enough to empty the kernel's queue, while a workload that never rests holds up no list. */
#define READS_MAX 256

struct root {
    struct tracker *tracker;
    char *path;
    struct tree *tree; /* NULL while the root is not there */
    struct lock reading;
    struct coro *follower;
    bool is_gone, is_partial;
};

struct tracker {
    Guest__EnableChanges *call;
    struct buf identity;
    struct root roots[ROOTS_MAX];
    size_t root_count;
    struct journal journal;
    int64_t observed_stamp, lost_stamp;
};

static struct tracker *current;
static struct lock calling;

/* It follows the clock, but never back. */
static int64_t next_stamp(void)
{
    static int64_t last;
    int64_t now = clock_unix_ns() / 1000;
    return last = MAX(last + 1, now);
}

static bool is_wanted(const struct root *root, const struct tree_change *change)
{
    const Guest__EnableChanges *call = root->tracker->call;
    /* No event names the files that have left with a directory. */
    if (change->is_directory)
        return change->kind == GUEST__CHANGE_KIND__CHANGE_KIND_RENAMED;
    return call->n_include_globs == 0 ||
           globs_match(call->include_globs, call->n_include_globs, change->path,
                       tree_below_root(root->path, change->path));
}

/* Returns whether more is waiting. */
static bool read_batch(struct root *root)
{
    struct tracker *tracker = root->tracker;
    AUTO(tree_batch_free) struct tree_batch batch = {0};
    struct error err;
    int result = tree_read(root->tree, &batch, &err);
    for (size_t i = 0; i < batch.count; i++)
        if (is_wanted(root, &batch.changes[i]))
            journal_note(&tracker->journal, batch.changes[i].path,
                         (uint32_t)(root - tracker->roots), batch.changes[i].kind, next_stamp());
    if (batch.lost)
        tracker->lost_stamp = next_stamp();
    root->is_partial |= result < 0;
    root->is_gone |= batch.gone;
    return result != 0;
}

/* Returns 1 if more is waiting. */
static int catch_up(struct root *root, int64_t deadline)
{
    int result = lock_acquire(&root->reading, deadline);
    if (result < 0)
        return result;
    bool more = true;
    for (int reads = 0; more && !root->is_gone && !coro_is_canceled() && reads < READS_MAX; reads++)
        more = read_batch(root);
    lock_release(&root->reading);
    return more && !root->is_gone;
}

static void follow(void *arg)
{
    struct root *root = arg;
    for (int more; (more = catch_up(root, NO_DEADLINE)) >= 0 && !root->is_gone;)
        if ((!more && coro_wait_fd(tree_fd(root->tree), WAIT_READ, NO_DEADLINE) < 0) ||
            coro_sleep(more ? 1 : GATHER_MS) < 0)
            return;
}

static int open_root(struct root *root, bool report_contents, struct error *err)
{
    const Guest__EnableChanges *call = root->tracker->call;
    struct tree_spec spec = {root->path, true, report_contents, call->exclude_globs,
                             call->n_exclude_globs};
    int result = tree_open(&spec, &root->tree, err);
    if (result == 0)
        root->follower = coro_start(follow, root);
    return result;
}

static void close_root(struct root *root)
{
    coro_stop(take(&root->follower));
    tree_close(take(&root->tree));
    root->is_gone = root->is_partial = false;
}

static void tracker_free(struct tracker **pointer)
{
    struct tracker *tracker = take(pointer);
    if (!tracker)
        return;
    for (size_t i = 0; i < tracker->root_count; i++) {
        close_root(&tracker->roots[i]);
        free(tracker->roots[i].path);
    }
    journal_clear(&tracker->journal);
    buf_free(&tracker->identity);
    guest__enable_changes__free_unpacked(tracker->call, NULL);
    free(tracker);
}

static int plan(struct tracker *tracker, const char *user, const Guest__EnableChanges *call,
                struct error *err)
{
    static const ProtobufCBinaryData defaults[] = {{1, (uint8_t *)"."}, {4, (uint8_t *)"/tmp"}};
    journal_init(&tracker->journal);
    if (call->n_roots > ROOTS_MAX || call->n_include_globs + call->n_exclude_globs > GLOBS_MAX)
        return error_set(err, ERR_INVALID, "at most %d roots and %d globs can be tracked",
                         ROOTS_MAX, GLOBS_MAX);

    size_t size = guest__enable_changes__get_packed_size(call);
    uint8_t *packed = (uint8_t *)buf_reserve(&tracker->identity, size);
    guest__enable_changes__pack(call, packed);
    tracker->call = guest__enable_changes__unpack(NULL, size, packed);
    if (!tracker->call)
        return error_set(err, ERR_INVALID, "malformed request");
    buf_commit(&tracker->identity, size);

    for (size_t i = 0; i < (call->n_roots ?: ARRAY_LEN(defaults)); i++) {
        struct root *root = &tracker->roots[tracker->root_count++];
        root->tracker = tracker;
        if (watches_resolve(user, call->n_roots ? call->roots[i] : defaults[i], &root->path, err) <
            0)
            return err->code;
        buf_append(&tracker->identity, root->path, strlen(root->path) + 1);
    }
    return 0;
}

static int enable(const char *user, const Guest__EnableChanges *call, struct error *err)
{
    AUTO(tracker_free) struct tracker *tracker = xcalloc(1, sizeof(*tracker));
    if (plan(tracker, user, call, err) < 0)
        return err->code;
    if (current && current->identity.length == tracker->identity.length &&
        memcmp(current->identity.data, tracker->identity.data, tracker->identity.length) == 0)
        return 0;

    tracker->observed_stamp = next_stamp();
    for (size_t i = 0; i < tracker->root_count; i++) {
        int result = open_root(&tracker->roots[i], false, err);
        if (result < 0 && (result != ERR_NOT_FOUND || call->n_roots > 0))
            return result;
    }
    tracker_free(&current);
    current = take(&tracker);
    return 0;
}

/* A root that was gone and is back is watched again, and all in it counts as created. */
static int refresh(struct root *root, struct error *err)
{
    int64_t deadline = deadline_in(PATIENCE_MS);
    int result = root->tree ? catch_up(root, deadline) : 0;
    if (result >= 0 && (root->is_gone || !root->tree)) {
        close_root(root);
        int opened = open_root(root, true, err);
        root->is_partial = opened < 0 && opened != ERR_NOT_FOUND;
        result = opened == 0 ? catch_up(root, deadline) : 0;
    }
    if (result < 0)
        return error_set(err, ERR_PRECONDITION, "the filesystem of %.256s does not answer",
                         root->path);
    if (root->is_partial || result > 0)
        root->tracker->lost_stamp = next_stamp();
    return 0;
}

/* Without a call it lists no files. */
static int send_list(int fd, const Guest__ListChanges *call, struct error *err)
{
    Guest__ChangeList list = GUEST__CHANGE_LIST__INIT;
    ProtobufCBinaryData roots[ROOTS_MAX];
    AUTO_FREE Guest__ChangedFile *files = NULL;
    AUTO_FREE Guest__ChangedFile **pointers = NULL;
    list.now_stamp = next_stamp();
    if (current) {
        int64_t lost_stamp = MAX(current->lost_stamp, current->journal.forgotten_stamp);
        list.enabled = true;
        list.observed_stamp = current->observed_stamp;
        list.retained_stamp = MAX(current->observed_stamp, lost_stamp);
        list.roots = roots;
        for (const struct root *root = current->roots; list.n_roots < current->root_count; root++)
            roots[list.n_roots++] =
                (ProtobufCBinaryData){strlen(root->path), (uint8_t *)root->path};
        if (call) {
            int64_t after =
                call->window_us > 0 ? list.now_stamp - call->window_us : call->after_stamp;
            list.overflowed = lost_stamp > MAX(after, 0);
            files = journal_list(&current->journal, after, &list.n_files);
            list.files = pointers = xcalloc(list.n_files + 1, sizeof(Guest__ChangedFile *));
            for (size_t i = 0; i < list.n_files; i++)
                pointers[i] = &files[i];
        }
    }

    /* The reply is packed before anything yields. */
    Guest__WatchReply reply = GUEST__WATCH_REPLY__INIT;
    reply.kind_case = GUEST__WATCH_REPLY__KIND_CHANGES;
    reply.changes = &list;
    return watches_send(fd, &reply, deadline_in(PATIENCE_MS), err);
}

static int enter(struct error *err)
{
    int result = lock_acquire(&calling, deadline_in(PATIENCE_MS));
    if (result == ERR_TIMEOUT)
        return error_set(err, ERR_PRECONDITION, "an earlier call about changes is still at work");
    return result < 0 ? wait_error(err, result, "track changes") : 0;
}

static int leave(int result, int fd, const Guest__ListChanges *call, struct error *err)
{
    lock_release(&calling);
    return result < 0 ? result : send_list(fd, call, err);
}

int tracker_enable(int fd, const char *user, const Guest__EnableChanges *call, struct error *err)
{
    return enter(err) ?: leave(enable(user, call, err), fd, NULL, err);
}

int tracker_disable(int fd, struct error *err)
{
    if (enter(err) < 0)
        return err->code;
    tracker_stop();
    return leave(0, fd, NULL, err);
}

int tracker_list(int fd, const Guest__ListChanges *call, struct error *err)
{
    if (enter(err) < 0)
        return err->code;
    int result = 0;
    for (size_t i = 0; current && i < current->root_count && result == 0; i++)
        result = refresh(&current->roots[i], err);
    return leave(result, fd, call, err);
}

void tracker_stop(void)
{
    tracker_free(&current);
}
