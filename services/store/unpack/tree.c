/* Each entry notes the last layer that wrote it or anything below it. A whiteout removes only
 * entries with an earlier one, so it makes no difference where in its layer it stands. */
#include "unpack/tree.h"

#include "base/text.h"

#include <inttypes.h>
#include <search.h>
#include <string.h>

#define FOLLOWS_MAX 40

struct slot {
    const char *name;
    struct node *node;
    uint32_t layer;
};

void attributes_add_xattr(struct attributes *attributes, const char *name, const void *value,
                          size_t size_bytes)
{
    size_t name_size = strlen(name) + 1;
    struct xattr *xattr = xmalloc(sizeof(*xattr) + name_size + size_bytes);
    *xattr = (struct xattr){attributes->xattrs, xattr->name + name_size, size_bytes};
    memcpy(xattr->name, name, name_size);
    if (size_bytes > 0)
        memcpy(xattr->name + name_size, value, size_bytes);
    attributes->xattrs = xattr;
}

void attributes_free(struct attributes *attributes)
{
    free(take(&attributes->target));
    while (attributes->xattrs) {
        AUTO_FREE struct xattr *xattr = attributes->xattrs;
        attributes->xattrs = xattr->next;
    }
}

static void entry_free(void *entry);

static void node_release(struct node *node)
{
    if (--node->name_count > 0)
        return;
    tdestroy(node->children, entry_free);
    attributes_free(&node->is);
    free(node);
}

static void entry_free(void *entry)
{
    node_release(((struct slot *)entry)->node);
    free(entry);
}

static struct node *node_new(mode_t mode)
{
    struct node *node = xcalloc(1, sizeof(*node));
    node->is.mode = mode;
    node->name_count = 1;
    return node;
}

struct tree tree_new(uint64_t max_entries)
{
    struct node *root = node_new(S_IFDIR | 0755);
    root->parent = root;
    return (struct tree){.root = root, .layer = 1, .max_entries = max_entries};
}

void tree_free(struct tree *tree)
{
    if (tree->root)
        node_release(take(&tree->root));
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct slot *)a)->name, ((const struct slot *)b)->name);
}

static struct slot *find_entry(const struct node *directory, const char *name)
{
    struct slot **found =
        tfind(&(struct slot){.name = name}, &directory->children, compare_entries);
    return found ? *found : NULL;
}

static void remove_entry(struct node *directory, struct slot *entry)
{
    tdelete(entry, &directory->children, compare_entries);
    entry_free(entry);
}

static int charge(struct tree *tree, size_t text_bytes, struct error *err)
{
    if (++tree->entry_count > tree->max_entries)
        return error_set(err, ERR_TOO_LARGE,
                         "the image has over %" PRIu64 " entries (SPACE_IMAGE_MAX_ENTRIES)",
                         tree->max_entries);
    tree->text_bytes += text_bytes;
    if (tree->text_bytes > TREE_TEXT_MAX_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the image has over %zu MiB of names and attributes",
                         TREE_TEXT_MAX_BYTES >> 20);
    return 0;
}

/* Takes one of the node's names, even if it fails. */
static int set_entry(struct tree *tree, struct node *directory, const char *name, struct node *node,
                     struct error *err)
{
    size_t name_size = strlen(name) + 1;
    int result = 0;
    if (name_size > TREE_NAME_MAX + 1)
        result = error_set(err, ERR_INVALID, "a name is over %d bytes", TREE_NAME_MAX);
    else if (directory->depth >= TREE_DEPTH_MAX)
        result = error_set(err, ERR_INVALID, "it lies over %d directories deep", TREE_DEPTH_MAX);
    if (result < 0) {
        node_release(node);
        return result;
    }

    struct slot *entry = find_entry(directory, name);
    if (entry)
        remove_entry(directory, entry);
    entry = xmalloc(sizeof(*entry) + name_size);
    *entry = (struct slot){memcpy(entry + 1, name, name_size), node, tree->layer};
    if (!tsearch(entry, &directory->children, compare_entries))
        abort();
    if (S_ISDIR(node->is.mode)) {
        node->parent = directory;
        node->depth = directory->depth + 1;
    }
    return 0;
}

struct walk {
    struct tree *tree;
    bool writes; /* it makes missing directories, and marks those on its way as this layer's */
    int follow_count;
};

static int walk_from(struct walk *walk, struct node **at, const char *path, struct error *err);

static int climbs_out(struct error *err)
{
    return error_set(err, ERR_INVALID, "it climbs out of the image");
}

static int step(struct walk *walk, struct node **at, const char *name, struct error *err)
{
    struct tree *tree = walk->tree;
    if (text_equal(name, "..")) {
        if (*at == tree->root)
            return climbs_out(err);
        *at = (*at)->parent;
        return 0;
    }

    if (walk->writes && !find_entry(*at, name) &&
        (charge(tree, strlen(name), err) < 0 ||
         set_entry(tree, *at, name, node_new(S_IFDIR | 0755), err) < 0))
        return error_failure(err->code);
    struct slot *entry = find_entry(*at, name);
    if (!entry)
        return error_set(err, ERR_NOT_FOUND, "there is no such file");
    if (!S_ISLNK(entry->node->is.mode)) {
        if (walk->writes)
            entry->layer = tree->layer;
        *at = entry->node;
        return 0;
    }

    if (++walk->follow_count > FOLLOWS_MAX)
        return error_set(err, ERR_INVALID, "it leads through over %d symlinks", FOLLOWS_MAX);
    if (entry->node->is.target[0] == '/')
        *at = tree->root;
    return walk_from(walk, at, entry->node->is.target, err);
}

static int not_a_directory(const struct walk *walk, struct error *err)
{
    return error_set(err, walk->writes ? ERR_INVALID : ERR_NOT_FOUND,
                     "something on its way is no directory");
}

/* Follows the whole path, and a symlink at its end. */
static int walk_from(struct walk *walk, struct node **at, const char *path, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(path);
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        if (!*name || text_equal(name, "."))
            continue;
        if (!S_ISDIR((*at)->is.mode))
            return not_a_directory(walk, err);
        if (step(walk, at, name, err) < 0)
            return error_failure(err->code);
    }
    return 0;
}

/* A name in a directory; "" for the root itself. */
struct place {
    struct node *directory;
    const char *name;
    char path[TREE_PATH_MAX + 2];
};

/* As in other unpackers, ".." undoes the name before it, even that of a symlink. */
static int clean(const char *path, char *out, struct error *err)
{
    if (strlen(path) > TREE_PATH_MAX)
        return error_set(err, ERR_INVALID, "its path is over %d bytes", TREE_PATH_MAX);
    char *end = out;
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length == 2 && path[0] == '.' && path[1] == '.') {
            if (end == out)
                return climbs_out(err);
            end = memrchr(out, '/', (size_t)(end - out));
        } else if (length > 1 || (length == 1 && path[0] != '.')) {
            *end++ = '/';
            end = mempcpy(end, path, length);
        }
    }
    *end = '\0';
    return 0;
}

static int locate(struct tree *tree, const char *path, bool writes, struct place *ret,
                  struct error *err)
{
    ret->directory = tree->root;
    ret->name = "";
    if (clean(path, ret->path, err) < 0)
        return error_failure(err->code);
    char *slash = strrchr(ret->path, '/');
    if (!slash)
        return 0;
    *slash = '\0';
    ret->name = slash + 1;
    struct walk walk = {.tree = tree, .writes = writes};
    if (walk_from(&walk, &ret->directory, ret->path, err) < 0)
        return error_failure(err->code);
    return S_ISDIR(ret->directory->is.mode) ? 0 : not_a_directory(&walk, err);
}

static int root_is_a_directory(struct error *err)
{
    return error_set(err, ERR_INVALID, "the root must be a directory");
}

int tree_put(struct tree *tree, const char *path, struct attributes *attributes, struct error *err)
{
    size_t text_bytes = strlen(attributes->target ?: "");
    for (const struct xattr *xattr = attributes->xattrs; xattr; xattr = xattr->next)
        text_bytes += sizeof(*xattr) + strlen(xattr->name) + xattr->size_bytes;
    struct place place;
    if (locate(tree, path, true, &place, err) < 0 ||
        charge(tree, text_bytes + strlen(place.name), err) < 0)
        return error_failure(err->code);

    struct slot *entry = find_entry(place.directory, place.name);
    struct node *node = tree->root;
    if (!*place.name) {
        if (!S_ISDIR(attributes->mode))
            return root_is_a_directory(err);
    } else if (entry && S_ISDIR(entry->node->is.mode) && S_ISDIR(attributes->mode)) {
        entry->layer = tree->layer;
        node = entry->node;
    } else {
        node = node_new(attributes->mode);
        if (set_entry(tree, place.directory, place.name, node, err) < 0)
            return error_failure(err->code);
    }
    attributes_free(&node->is);
    node->is = *attributes;
    *attributes = (struct attributes){0};
    return 0;
}

int tree_link(struct tree *tree, const char *path, const char *target, struct error *err)
{
    struct place from, to;
    int result = locate(tree, target, false, &from, err);
    if (result < 0 && result != ERR_NOT_FOUND)
        return error_wrap(err, "its target");
    const struct slot *entry = result == 0 ? find_entry(from.directory, from.name) : NULL;
    if (!entry || S_ISDIR(entry->node->is.mode))
        return error_set(err, ERR_INVALID, "its target is no file of the image");
    struct node *node = entry->node;
    if (node->name_count >= TREE_LINKS_MAX)
        return error_set(err, ERR_INVALID, "a file has over %d names", TREE_LINKS_MAX);

    if (locate(tree, path, true, &to, err) < 0 || charge(tree, strlen(to.name), err) < 0)
        return error_failure(err->code);
    if (!*to.name)
        return root_is_a_directory(err);
    node->name_count++;
    return set_entry(tree, to.directory, to.name, node, err);
}

static void hide_below(const struct tree *tree, struct node *directory);

static void hide(const struct tree *tree, struct node *directory, struct slot *entry)
{
    if (entry->layer < tree->layer)
        remove_entry(directory, entry);
    else
        hide_below(tree, entry->node);
}

static void hide_below(const struct tree *tree, struct node *directory)
{
    if (directory->cleared_in_layer == tree->layer)
        return;
    directory->cleared_in_layer = tree->layer;
    AUTO_CHILDREN struct children children = tree_children(directory);
    for (size_t i = 0; i < children.count; i++)
        hide(tree, directory, find_entry(directory, children.items[i].name));
}

int tree_hide(struct tree *tree, const char *path, bool only_below, struct error *err)
{
    struct place place;
    int result = charge(tree, 0, err) ?: locate(tree, path, false, &place, err);
    if (result < 0)
        return result == ERR_NOT_FOUND ? 0 : result;
    struct slot *entry = find_entry(place.directory, place.name);
    if (only_below && (entry || !*place.name))
        hide_below(tree, entry ? entry->node : tree->root);
    else if (entry)
        hide(tree, place.directory, entry);
    return 0;
}

int tree_make_directory(struct tree *tree, const char *path, mode_t mode, struct error *err)
{
    bool existed = tree_find(tree, path);
    struct walk walk = {.tree = tree, .writes = true};
    struct node *node = tree->root;
    if (walk_from(&walk, &node, path, err) < 0)
        return error_failure(err->code);
    if (!S_ISDIR(node->is.mode))
        return error_set(err, ERR_INVALID, "it is no directory");
    if (!existed)
        node->is.mode = S_IFDIR | mode;
    return 0;
}

const struct node *tree_find(struct tree *tree, const char *path)
{
    struct error ignored;
    struct node *node = tree->root;
    return walk_from(&(struct walk){.tree = tree}, &node, path, &ignored) < 0 ? NULL : node;
}

static void collect(const void *branch, VISIT visit, void *arg)
{
    if (visit != postorder && visit != leaf)
        return;
    const struct slot *entry = *(struct slot *const *)branch;
    struct children *children = arg;
    if ((children->count & (children->count - 1)) == 0)
        children->items =
            xreallocarray(children->items, children->count * 2 + 1, sizeof(*children->items));
    children->items[children->count++] = (struct child){entry->name, entry->node};
}

struct children tree_children(const struct node *directory)
{
    struct children children = {0};
    twalk_r(directory->children, collect, &children);
    return children;
}

void children_free(struct children *children)
{
    free(children->items);
}
