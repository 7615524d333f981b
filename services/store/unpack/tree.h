/* A root filesystem in memory, as layers build it up. Files' bytes stay in the work file. No path
 * here is ever given to the host.
 *
 * Paths start at the tree's root, with or without a slash. Symlinks on the way are followed as in
 * a chroot, but a ".." above the root is refused, whether in a path or in a link that is followed.
 * Errors are ERR_INVALID, or ERR_TOO_LARGE at a limit, and leave naming the path to the caller. */
#pragma once

#include "image/order.h"

#include <sys/stat.h>

#define TREE_PATH_MAX 4095
#define TREE_NAME_MAX 255
#define TREE_DEPTH_MAX 1024
#define TREE_LINKS_MAX 65000
/* Of all names, targets of links and extended attributes. */
#define TREE_TEXT_MAX_BYTES MIB(256)

struct xattr {
    struct xattr *next;
    const void *value;
    size_t size_bytes;
    char name[];
};

struct attributes {
    mode_t mode; /* with the type */
    uint32_t uid, gid;
    struct timespec modified;
    uint32_t major, minor;
    struct span data;
    char *target; /* of a symlink */
    struct xattr *xattrs;
};

struct node {
    struct attributes is;
    uint32_t name_count;

    /* Of a directory. */
    struct node *parent;
    void *children;
    uint32_t depth, cleared_in_layer;

    /* For whoever writes the tree out; zero until then. */
    uint32_t number;
};

struct tree {
    struct node *root;
    uint32_t layer; /* the caller raises it for each layer */
    uint64_t entry_count, max_entries, text_bytes;
};

#define AUTO_TREE AUTO(tree_free)

struct tree tree_new(uint64_t max_entries);
void tree_free(struct tree *tree);

void attributes_add_xattr(struct attributes *attributes, const char *name, const void *value,
                          size_t size_bytes);
void attributes_free(struct attributes *attributes);

/* Puts something in the place of what was there, making missing parents. A directory over a
 * directory keeps its contents. On success it takes what *attributes owns. */
int tree_put(struct tree *tree, const char *path, struct attributes *attributes, struct error *err);
/* The same for a hard link. */
int tree_link(struct tree *tree, const char *path, const char *target, struct error *err);
/* Removes what earlier layers put at the path, or with `only_below`, in the directory there. */
int tree_hide(struct tree *tree, const char *path, bool only_below, struct error *err);
/* Sees to it that the path leads to a directory. */
int tree_make_directory(struct tree *tree, const char *path, mode_t mode, struct error *err);

/* What the path leads to, or NULL. */
const struct node *tree_find(struct tree *tree, const char *path);

/* A directory's entries, in the order of their names. */
struct children {
    struct child {
        const char *name;
        struct node *node;
    } * items;
    size_t count;
};

#define AUTO_CHILDREN AUTO(children_free)

struct children tree_children(const struct node *directory);
void children_free(struct children *children);
