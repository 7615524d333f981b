/* The changes to one file, one directory or a whole tree, by inotify.
 *
 * A recursive tree follows no symlink below its root, and enters no other filesystem. What a new
 * directory holds by the time that it is watched is reported as created, so a change may be
 * reported twice, but none is missed unless the batch says so.
 *
 * The disk is touched only on pool threads. One coroutine uses a tree at a time. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* The spec's contents must outlive the tree. */
struct tree_spec {
    const char *root; /* absolute, and without a slash at its end unless it is "/" */
    bool recursive;
    bool report_contents;  /* what is there at the start, as created */
    char *const *excludes; /* see globs.h */
    size_t exclude_count;
};

struct tree_change {
    char *path;
    Guest__ChangeKind kind;
    bool is_directory;
    bool has_arrived; /* it was renamed to this path, not from it */
};

/* Zeroed is empty. A batch fits a frame. */
struct tree_batch {
    struct tree_change *changes;
    size_t count, path_bytes;
    bool lost; /* changes after these were missed */
    bool gone; /* the root has been removed, moved or unmounted; nothing more will come */
};

struct tree;

/* Returns once all of it is watched. Fails with ERR_NOT_FOUND, and with ERR_PRECONDITION if it has
 * too many directories. Yields. */
int tree_open(const struct tree_spec *spec, struct tree **ret, struct error *err);
/* Accepts NULL. Yields. */
void tree_close(struct tree *tree);

/* Readable when there are new events. That the root is gone may show only in tree_read(). */
int tree_fd(const struct tree *tree);

/* Replaces the batch by changes that have happened. Returns 0 if those are all, and 1 if it should
 * be called again without waiting. Fails as tree_open() does when a new directory cannot be
 * watched; the batch is valid even then, and the rest of the tree is still watched. Yields. */
int tree_read(struct tree *tree, struct tree_batch *batch, struct error *err);
void tree_batch_free(struct tree_batch *batch);

/* The part of one of its paths that follows the root. */
const char *tree_below_root(const char *root, const char *path);
