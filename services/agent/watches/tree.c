/* A directory is watched first and listed afterwards, so that whatever appears in it shows up in
 * one or the other. Events are older than the disk that is listed: a directory that is not where an
 * event says is passed over, since the event that moved it is still to come. */
#include "watches/tree.h"

#include "watches/globs.h"

#include "base/mem.h"
#include "base/text.h"
#include "loop/loop.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#define BATCH_COUNT_MAX 512
#define BATCH_MAX_BYTES KIB(64)
/* For the directories of all trees. The workload's memory limit leaves the agent little. */
#define TREES_MAX_BYTES MIB(4)
#define DIRECTORY_OVERHEAD_BYTES 48

#define EVENTS                                                                                 \
    (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF | \
     IN_EXCL_UNLINK | IN_ONLYDIR)

struct directory {
    int wd;
    bool is_unlisted;
    char *path;
};

struct tree {
    struct tree_spec spec;
    char *top;             /* the root, or the directory of a root that is a file */
    const char *only_name; /* of that file, which is thus followed when it is replaced */
    int fd, top_wd;
    uint32_t device_major, device_minor;
    uint64_t top_inode;

    struct directory *directories; /* by rising wd */
    size_t count;
    size_t first_unlisted; /* none before this index is */
    DIR *listing;
    char *listing_path;

    _Alignas(struct inotify_event) char events[KIB(8)];
    size_t events_at, events_length;
    uint32_t upload_cookie;

    /* Of the call under way. A NULL batch reports nothing. */
    struct tree_batch *batch;
    struct error *err;
    bool has_failed;
};

static atomic_size_t trees_bytes;

const char *tree_below_root(const char *root, const char *path)
{
    const char *rest = path + strlen(root);
    return rest + (*rest == '/');
}

static char *join(const char *directory, const char *name)
{
    return xasprintf("%s/%s", directory[1] ? directory : "", name);
}

static void report(struct tree *tree, const char *path, Guest__ChangeKind kind, bool is_directory)
{
    struct tree_batch *batch = tree->batch;
    if (!batch)
        return;
    if (!batch->changes)
        batch->changes = xcalloc(BATCH_COUNT_MAX, sizeof(*batch->changes));
    batch->changes[batch->count++] = (struct tree_change){xstrdup(path), kind, is_directory, false};
    batch->path_bytes += strlen(path);
}

static size_t position_of(const struct tree *tree, int wd)
{
    size_t low = 0, high = tree->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (tree->directories[middle].wd < wd)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct directory *find(const struct tree *tree, int wd)
{
    size_t at = position_of(tree, wd);
    return at < tree->count && tree->directories[at].wd == wd ? &tree->directories[at] : NULL;
}

static void release(struct directory *directory)
{
    trees_bytes -= strlen(directory->path) + DIRECTORY_OVERHEAD_BYTES;
    free(directory->path);
}

static void forget(struct tree *tree, struct directory *directory)
{
    size_t at = (size_t)(directory - tree->directories);
    release(directory);
    memmove(directory, directory + 1, (--tree->count - at) * sizeof(*directory));
    tree->first_unlisted -= at < tree->first_unlisted;
}

static void unwatch_beneath(struct tree *tree, const char *path)
{
    for (size_t i = tree->count; i-- > 0;) {
        const char *rest = text_after(tree->directories[i].path, path);
        if (rest && (!*rest || *rest == '/')) {
            inotify_rm_watch(tree->fd, tree->directories[i].wd);
            forget(tree, &tree->directories[i]);
        }
    }
}

static int fail_for_size(struct tree *tree, const char *limit)
{
    tree->has_failed = true;
    return error_reason(tree->err, ERR_PRECONDITION, "too_many_directories",
                        "%.256s has too many directories to watch: %s", tree->spec.root, limit);
}

/* Returns the wd. */
static int watch(struct tree *tree, const char *path, uint32_t flags)
{
    size_t cost_bytes = strlen(path) + DIRECTORY_OVERHEAD_BYTES;
    if (trees_bytes + cost_bytes > TREES_MAX_BYTES)
        return fail_for_size(tree, "the paths of all watches may take 4 MiB");
    int wd = inotify_add_watch(tree->fd, path, EVENTS | flags);
    if (wd < 0 && errno == ENOSPC)
        return fail_for_size(tree, "raise the sandbox's fs.inotify.max_user_watches");
    if (wd < 0)
        return ERR_NOT_FOUND;
    if (wd == tree->top_wd)
        return wd;

    struct directory *known = find(tree, wd);
    if (known)
        forget(tree, known);
    size_t at = position_of(tree, wd);
    tree->directories = xreallocarray(tree->directories, tree->count + 1, sizeof(*known));
    memmove(tree->directories + at + 1, tree->directories + at,
            (tree->count++ - at) * sizeof(*known));
    tree->directories[at] = (struct directory){wd, tree->spec.recursive, xstrdup(path)};
    tree->first_unlisted = MIN(tree->first_unlisted, at);
    trees_bytes += cost_bytes;
    return wd;
}

/* It asks no server of a network or FUSE filesystem. */
static bool look_at(const char *path, int flags, struct statx *ret)
{
    return statx(AT_FDCWD, path, flags | AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT,
                 STATX_TYPE | STATX_INO, ret) == 0;
}

static bool is_on_device(const struct tree *tree, const struct statx *status)
{
    return status->stx_dev_major == tree->device_major &&
           status->stx_dev_minor == tree->device_minor;
}

/* No event comes when an ancestor moves, nor for a removal while some process is still inside. */
static bool is_in_place(const struct tree *tree)
{
    struct statx status;
    return look_at(tree->top, 0, &status) && is_on_device(tree, &status) &&
           status.stx_ino == tree->top_inode;
}

static void descend(struct tree *tree, const char *path)
{
    struct statx status;
    if (look_at(path, AT_SYMLINK_NOFOLLOW, &status) && is_on_device(tree, &status))
        watch(tree, path, IN_DONT_FOLLOW);
}

/* The name that an uploaded file has just before it replaces another. */
static bool is_upload(const char *name)
{
    const char *digits = text_after(name, ".spaceport-");
    return digits && text_is_made_of(digits, TEXT_HEX, 16);
}

/* The kernel tells of the attributes of a file that has no name yet, and calls it "#<inode>". */
static bool is_nameless(const struct inotify_event *event, const char *path)
{
    struct statx status;
    return (event->mask & IN_ATTRIB) && *event->name == '#' &&
           text_is_made_of(event->name + 1, TEXT_DIGITS, NAME_MAX) &&
           !look_at(path, AT_SYMLINK_NOFOLLOW, &status);
}

static bool is_excluded(const struct tree *tree, const char *path)
{
    return is_upload(strrchr(path, '/') + 1) ||
           globs_match(tree->spec.excludes, tree->spec.exclude_count, path,
                       tree_below_root(tree->spec.root, path));
}

static void end_listing(struct tree *tree)
{
    if (tree->listing)
        closedir(take(&tree->listing));
    free(take(&tree->listing_path));
}

/* Takes one step. Returns false if no directory is left to list. */
static bool list_next(struct tree *tree)
{
    while (!tree->listing) {
        if (tree->first_unlisted == tree->count)
            return false;
        struct directory *directory = &tree->directories[tree->first_unlisted++];
        if (directory->is_unlisted && (tree->listing = opendir(directory->path)))
            tree->listing_path = xstrdup(directory->path);
        directory->is_unlisted = false;
    }
    const struct dirent *entry = readdir(tree->listing);
    if (!entry)
        end_listing(tree);
    if (!entry || text_equal(entry->d_name, ".") || text_equal(entry->d_name, ".."))
        return true;

    AUTO_FREE char *path = join(tree->listing_path, entry->d_name);
    struct statx status;
    bool is_directory = entry->d_type == DT_UNKNOWN ? look_at(path, AT_SYMLINK_NOFOLLOW, &status) &&
                                                          S_ISDIR(status.stx_mode)
                                                    : entry->d_type == DT_DIR;
    if ((!is_directory && !tree->batch) || is_excluded(tree, path))
        return true;
    report(tree, path, GUEST__CHANGE_KIND__CHANGE_KIND_CREATED, is_directory);
    if (is_directory)
        descend(tree, path);
    return true;
}

static void list_silently(struct tree *tree)
{
    struct tree_batch *batch = take(&tree->batch);
    while (list_next(tree)) {
    }
    tree->batch = batch;
}

/* Directories may have come, gone or moved unseen. */
static void start_over(struct tree *tree)
{
    for (size_t i = tree->count; i-- > 0;) {
        struct directory *directory = &tree->directories[i];
        directory->is_unlisted = tree->spec.recursive;
        if (directory->wd != tree->top_wd) {
            inotify_rm_watch(tree->fd, directory->wd);
            forget(tree, directory);
        }
    }
    /* Or the notices of those removals could fill the queue again. */
    while (read(tree->fd, tree->events, sizeof(tree->events)) > 0) {
    }
    tree->events_at = tree->events_length = tree->first_unlisted = 0;
    tree->batch->lost = true;
    list_silently(tree);
}

static Guest__ChangeKind kind_of(uint32_t mask)
{
    if (mask & IN_CREATE)
        return GUEST__CHANGE_KIND__CHANGE_KIND_CREATED;
    if (mask & IN_MODIFY)
        return GUEST__CHANGE_KIND__CHANGE_KIND_MODIFIED;
    if (mask & (IN_MOVE | IN_MOVE_SELF))
        return GUEST__CHANGE_KIND__CHANGE_KIND_RENAMED;
    return mask & IN_ATTRIB ? GUEST__CHANGE_KIND__CHANGE_KIND_CHMOD
                            : GUEST__CHANGE_KIND__CHANGE_KIND_REMOVED;
}

static void take_top_event(struct tree *tree, uint32_t mask)
{
    tree->batch->gone = mask & (IN_DELETE_SELF | IN_MOVE_SELF | IN_UNMOUNT | IN_IGNORED);
    if (!tree->only_name)
        report(tree, tree->top, kind_of(mask), true);
}

static void take_event(struct tree *tree, const struct inotify_event *event)
{
    struct directory *directory = find(tree, event->wd);
    if ((event->mask & IN_MOVED_FROM) && is_upload(event->name))
        tree->upload_cookie = event->cookie;
    else if (event->mask & IN_Q_OVERFLOW)
        start_over(tree);
    else if (event->wd == tree->top_wd && event->len == 0)
        take_top_event(tree, event->mask);
    else if (directory && (event->mask & IN_IGNORED))
        forget(tree, directory);
    else if (directory && event->len > 0 &&
             (!tree->only_name || text_equal(event->name, tree->only_name))) {
        AUTO_FREE char *path = join(directory->path, event->name);
        if (is_excluded(tree, path) || is_nameless(event, path))
            return;
        bool is_directory = event->mask & IN_ISDIR;
        bool is_replaced = event->cookie && event->cookie == tree->upload_cookie;
        report(tree, path, kind_of(is_replaced ? IN_MODIFY : event->mask), is_directory);
        tree->batch->changes[tree->batch->count - 1].has_arrived =
            !is_replaced && (event->mask & IN_MOVED_TO);
        if (is_directory && (event->mask & IN_MOVED_FROM))
            unwatch_beneath(tree, path);
        /* An exchange of two directories leaves one at the name that the other has moved from. */
        if (is_directory && tree->spec.recursive && (event->mask & (IN_CREATE | IN_MOVE)))
            descend(tree, path);
    }
}

/* Takes one step. Returns false if no event waits. */
static bool take_next_event(struct tree *tree)
{
    if (tree->events_at == tree->events_length) {
        ssize_t length = read(tree->fd, tree->events, sizeof(tree->events));
        if (length <= 0)
            return false;
        tree->events_at = 0;
        tree->events_length = (size_t)length;
    }
    const struct inotify_event *event = (void *)(tree->events + tree->events_at);
    tree->events_at += sizeof(*event) + event->len;
    take_event(tree, event);
    return true;
}

/* A step reports one change at most. */
static int fill_batch(void *arg)
{
    struct tree *tree = arg;
    const struct tree_batch *batch = tree->batch;
    bool was_in_place = is_in_place(tree);
    for (int steps = 0; steps < BATCH_COUNT_MAX; steps++) {
        if (batch->gone)
            return 0;
        if (!list_next(tree) && !take_next_event(tree)) {
            if (!was_in_place)
                take_top_event(tree, IN_DELETE_SELF);
            return 0;
        }
        if (batch->lost || batch->path_bytes >= BATCH_MAX_BYTES)
            break;
    }
    return 1;
}

static int fail_for_root(const struct tree *tree)
{
    bool is_missing = errno == ENOENT || errno == ENOTDIR;
    return error_reason(tree->err, is_missing ? ERR_NOT_FOUND : ERR_INVALID,
                        is_missing ? "no_path" : "", "watch %.256s: %m", tree->spec.root);
}

static int start(void *arg)
{
    struct tree *tree = arg;
    const char *root = tree->spec.root;
    struct statx status;
    if (!look_at(root, 0, &status))
        return fail_for_root(tree);
    if (!S_ISDIR(status.stx_mode)) {
        tree->only_name = strrchr(root, '/') + 1;
        tree->spec.recursive = false;
    }
    tree->top =
        xstrndup(root, tree->only_name ? (size_t)MAX(tree->only_name - root - 1, 1) : strlen(root));
    if (tree->only_name && !look_at(tree->top, 0, &status))
        return fail_for_root(tree);
    tree->device_major = status.stx_dev_major;
    tree->device_minor = status.stx_dev_minor;
    tree->top_inode = status.stx_ino;

    tree->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (tree->fd < 0)
        return error_errno(tree->err, errno, "make an inotify instance");
    tree->top_wd = watch(tree, tree->top, 0);
    if (tree->top_wd == ERR_NOT_FOUND)
        return fail_for_root(tree);
    if (!tree->spec.report_contents)
        list_silently(tree);
    return tree->has_failed ? tree->err->code : 0;
}

int tree_open(const struct tree_spec *spec, struct tree **ret, struct error *err)
{
    struct tree *tree = xmalloc(sizeof(*tree));
    *tree = (struct tree){.spec = *spec, .fd = -1, .top_wd = -1, .err = err};
    int result = loop_offload(start, tree);
    if (result < 0) {
        tree_close(tree);
        return result;
    }
    *ret = tree;
    return 0;
}

/* Closing waits for the kernel to let go of every watch. */
static int destroy(void *arg)
{
    struct tree *tree = arg;
    end_listing(tree);
    close_fd(&tree->fd);
    for (size_t i = 0; i < tree->count; i++)
        release(&tree->directories[i]);
    free(tree->directories);
    free(tree->top);
    free(tree);
    return 0;
}

void tree_close(struct tree *tree)
{
    if (tree)
        loop_offload(destroy, tree);
}

int tree_fd(const struct tree *tree)
{
    return tree->fd;
}

int tree_read(struct tree *tree, struct tree_batch *batch, struct error *err)
{
    tree_batch_free(batch);
    tree->batch = batch;
    tree->err = err;
    tree->has_failed = false;
    int result = loop_offload(fill_batch, tree);
    return tree->has_failed ? err->code : result;
}

void tree_batch_free(struct tree_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        free(batch->changes[i].path);
    free(batch->changes);
    *batch = (struct tree_batch){0};
}
