/* COPY and ADD. The input is unpacked in a scratch directory on the same filesystem, where patterns
 * and symlinks can be followed as in any tree. Files then reach their places as hard links, so that
 * their bytes are written once. */
#include "step/action.h"
#include "step/tar.h"
#include "step/tree.h"

#include "base/fs.h"
#include "base/text.h"

#include <errno.h>
#include <resolv.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

struct copier {
    const char *root, *scratch;
    struct owner owner;
    bool sets_owner;
    int mode;        /* -1 leaves it */
    bool duplicates; /* sources may overlap, and their copies must not be one file */
    bool is_archive; /* it may name no directory, so those that exist stay as they are */
    struct error *err;
};

static int fail(const struct copier *c, const char *path)
{
    return error_errno(c->err, errno, "write %s", path + strlen(c->root));
}

static bool is_directory(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static bool is_picked(const json_t *copy)
{
    return json_is_true(json_object_get(copy, "picked"));
}

/* A change of owner drops a file's capabilities and its setuid bit, so none is made in vain. */
static int set_attributes(const struct copier *c, const char *path, const struct stat *source)
{
    struct owner owner = c->sets_owner ? c->owner : (struct owner){source->st_uid, source->st_gid};
    mode_t mode = c->mode >= 0 ? (mode_t)c->mode : source->st_mode & 07777;
    struct stat now;
    if (lstat(path, &now) < 0 ||
        ((now.st_uid != owner.uid || now.st_gid != owner.gid) &&
         lchown(path, owner.uid, owner.gid) < 0) ||
        (!S_ISLNK(now.st_mode) && chmod(path, mode) < 0) ||
        utimensat(AT_FDCWD, path, (struct timespec[]){source->st_mtim, source->st_mtim},
                  AT_SYMLINK_NOFOLLOW) < 0)
        return fail(c, path);
    return 0;
}

static int duplicate(const char *from, const char *to)
{
    AUTO_CLOSE int in = open(from, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int out = in < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t length = out < 0 ? -1 : 1;
    while (length > 0)
        length = sendfile(out, in, NULL, MIB(64));
    return (int)length;
}

static int place_contents(const struct copier *c, const char *from, const char *to);

/* Where the image has a symlink to a directory, as /lib often is, that is kept and followed. */
static int place_directory(const struct copier *c, const char *from, const char *to,
                           const struct stat *source)
{
    AUTO_FREE char *real = NULL;
    if (tree_resolve(c->root, to + strlen(c->root), &real, c->err) < 0)
        return c->err->code;
    if (is_directory(real)) {
        bool stays = c->is_archive || !text_equal(real, to);
        return place_contents(c, from, real) ?: stays ? 0 : set_attributes(c, to, source);
    }
    if ((unlink(to) < 0 && errno != ENOENT) || mkdir(to, 0700) < 0)
        return fail(c, to);
    return place_contents(c, from, to) ?: set_attributes(c, to, source);
}

static int place(const struct copier *c, const char *from, const char *to)
{
    struct stat source;
    if (lstat(from, &source) < 0)
        return fail(c, to);
    if (S_ISDIR(source.st_mode))
        return place_directory(c, from, to, &source);
    /* Only an archive may replace a directory, such as one that the agent has made at boot. */
    if (c->is_archive && fs_remove_tree(AT_FDCWD, to, c->err) < 0)
        return c->err->code;
    if ((unlink(to) < 0 && errno != ENOENT) ||
        (c->duplicates && S_ISREG(source.st_mode) ? duplicate(from, to) : link(from, to)) < 0)
        return fail(c, to);
    return set_attributes(c, to, &source);
}

static int place_contents(const struct copier *c, const char *from, const char *to)
{
    AUTO(fs_names_free) struct fs_names list = {0};
    if (fs_list(AT_FDCWD, from, &list, c->err) < 0)
        return c->err->code;
    for (size_t i = 0; i < list.count; i++) {
        AUTO_FREE char *source = xasprintf("%s/%s", from, list.names[i]);
        AUTO_FREE char *target = xasprintf("%s/%s", to, list.names[i]);
        if (place(c, source, target) < 0)
            return c->err->code;
    }
    return 0;
}

static int extract(const struct copier *c, const json_t *copy, const char *archive, const char *to)
{
    struct copier unpacked = *c;
    unpacked.is_archive = true;
    unpacked.duplicates = false;
    unpacked.sets_owner = text_of(copy, "owner") != NULL;
    unpacked.mode = -1;
    AUTO_FREE char *from = xasprintf("%s/extracted", c->scratch);
    AUTO_CLOSE int fd = open(archive, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || mkdir(from, 0700) < 0)
        return fail(c, to);
    return tar_unpack(fd, from, c->err)
               ?: tree_make_directory(to, c->owner, c->err)
               ?: place_contents(&unpacked, from, to)
               ?: fs_remove_tree(AT_FDCWD, from, c->err);
}

static int place_match(const struct copier *c, const json_t *copy, const json_t *match,
                       bool is_alone)
{
    const char *from = json_string_value(json_array_get(match, 0)), *dest = text_of(copy, "dest");
    AUTO_FREE char *to = NULL;
    struct stat source;
    if (tree_resolve(c->root, dest, &to, c->err) < 0)
        return c->err->code;
    if ((is_picked(copy) ? lstat : stat)(from, &source) < 0)
        return fail(c, to);
    if (S_ISDIR(source.st_mode))
        return tree_make_directory(to, c->owner, c->err) ?: place_contents(c, from, to);
    if (json_is_true(json_object_get(copy, "extract")) && S_ISREG(source.st_mode) &&
        tar_is_archive(from))
        return extract(c, copy, from, to);

    bool goes_into = json_is_true(json_object_get(copy, "into")) || is_directory(to) ||
                     (is_picked(copy) && !is_alone);
    if (!goes_into && !is_alone)
        return error_set(c->err, ERR_INVALID, "several files go to %s, so it must end with a slash",
                         dest);
    AUTO_FREE char *path = goes_into
                               ? xasprintf("%s/%s", to, json_string_value(json_array_get(match, 1)))
                               : xstrdup(to);
    AUTO_FREE char *parent = xstrndup(path, (size_t)(strrchr(path, '/') - path));
    return tree_make_directory(parent, c->owner, c->err) ?: place(c, from, path);
}

/* Adds a new file to the matches, and returns its descriptor. */
static int add_file(const struct copier *c, const char *name, json_t *matches)
{
    AUTO_FREE char *path = xasprintf("%s/%zu", c->scratch, json_array_size(matches));
    json_array_append_new(matches, json_pack("[s, s]", path, name));
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    return fd < 0 ? error_errno(c->err, errno, "write %s", name) : fd;
}

static int receive_file(const struct copier *c, const char *name, int input_fd, json_t *matches)
{
    static char piece[KIB(128)];
    AUTO_CLOSE int fd = add_file(c, name, matches);
    if (fd < 0)
        return fd;
    for (ssize_t length; (length = read(input_fd, piece, sizeof(piece))) != 0;) {
        if (length < 0)
            return error_errno(c->err, errno, "receive %s", name);
        if (fs_write_all(fd, piece, (size_t)length, c->err) < 0)
            return error_wrap(c->err, "%s", name);
    }
    return 0;
}

static int write_inline_file(const struct copier *c, const json_t *file, json_t *matches)
{
    const char *base64 = text_of(file, "base64");
    size_t size = strlen(base64) + 1;
    AUTO_FREE unsigned char *bytes = xmalloc(size);
    int length = b64_pton(base64, bytes, size);
    if (length < 0)
        return error_set(c->err, ERR_INVALID, "a file's contents are not base64");
    AUTO_CLOSE int fd = add_file(c, text_of(file, "name"), matches);
    return fd < 0 ? fd : fs_write_all(fd, bytes, (size_t)length, c->err);
}

static int match_all(const char *root, const json_t *patterns, const char *place_name, bool follows,
                     json_t *matches, struct error *err)
{
    for (size_t i = 0; i < json_array_size(patterns); i++)
        if (tree_match(root, json_string_value(json_array_get(patterns, i)), place_name, follows,
                       matches, err) < 0)
            return err->code;
    return 0;
}

static int receive_tree(const struct copier *c, const json_t *copy, int input_fd, json_t *matches)
{
    AUTO_FREE char *tree = xasprintf("%s/input", c->scratch);
    if (mkdir(tree, 0755) < 0)
        return fail(c, tree);
    if (tar_unpack(input_fd, tree, c->err) < 0)
        return c->err->code;
    if (json_is_true(json_object_get(copy, "packed")))
        return tree_match(tree, "*/*", "", true, matches, c->err);
    return match_all(tree, json_object_get(copy, "sources"),
                     "the build's context, or .dockerignore leaves it out", !is_picked(copy),
                     matches, c->err);
}

static int copy_all(struct copier *c, const json_t *copy, int input_fd)
{
    const json_t *files = json_object_get(copy, "inline");
    bool is_packed = json_is_true(json_object_get(copy, "packed"));
    AUTO_JSON json_t *matches = json_array();
    int result = 0;
    if (text_of(copy, "file"))
        result = receive_file(c, text_of(copy, "file"), input_fd, matches);
    else if (json_array_size(json_object_get(copy, "sources")) > 0)
        result = receive_tree(c, copy, input_fd, matches);
    for (size_t i = 0; i < json_array_size(files) && result == 0; i++)
        result = write_inline_file(c, json_array_get(files, i), matches);

    size_t count = json_array_size(matches);
    c->duplicates = count > 1 && !is_packed;
    c->sets_owner = text_of(copy, "owner") || !is_packed;
    for (size_t i = 0; i < count && result == 0; i++)
        result = place_match(c, copy, json_array_get(matches, i), count == 1);
    return result;
}

int action_copy(const char *root, const json_t *copy, int input_fd, struct error *err)
{
    const json_t *mode = json_object_get(copy, "mode");
    AUTO_FREE char *scratch = xasprintf("%s" STEP_SCRATCH, root);
    struct copier c = {.root = root,
                       .scratch = scratch,
                       .mode = mode ? (int)json_integer_value(mode) : -1,
                       .err = err};
    if (tree_find_owner(root, text_of(copy, "owner"), &c.owner, err) < 0)
        return err->code;
    if (mkdir(scratch, 0700) < 0)
        return fail(&c, scratch);
    /* After a failure the disk is dropped as a whole. */
    return copy_all(&c, copy, input_fd) ?: fs_remove_tree(AT_FDCWD, scratch, err);
}

int action_pack(const char *root, const json_t *pack, int output_fd, struct error *err)
{
    AUTO_JSON json_t *matches = json_array();
    return match_all(root, json_object_get(pack, "sources"), "the stage that it is copied from",
                     true, matches, err)
               ?: tar_pack(matches, output_fd, err);
}
