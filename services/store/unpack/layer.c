/* The process stays in the "C" locale. There libarchive warns of a name that is not ASCII and keeps
 * its bytes, which in a UTF-8 locale it would normalize. */
#include "unpack/layer.h"

#include "base/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>

#define WHITEOUT ".wh."
/* What AUFS kept for itself. Old images have some. */
#define PRIVATE ".wh..wh."
#define OPAQUE PRIVATE ".opq"
#define ID_MAX (UINT32_MAX - 1)
#define MAJOR_MAX 0xfff
#define MINOR_MAX 0xfffff

struct layer {
    struct work *work;
    struct span tar;
    struct reader reader;
    struct archive_entry *entry;
};

/* Labels, and the notes of overlays, belong to the machine that made the image. */
static bool keeps_xattr(const char *name)
{
    if (text_equal(name, "security.selinux") || text_after(name, "trusted.overlay."))
        return false;
    const char *rest =
        text_after(name, "user.") ?: text_after(name, "security.") ?: text_after(name, "trusted.");
    return (rest && *rest) || text_equal(name, "system.posix_acl_access") ||
           text_equal(name, "system.posix_acl_default");
}

static int read_xattrs(struct archive_entry *entry, struct attributes *attributes,
                       struct error *err)
{
    const char *name;
    const void *value;
    size_t size;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
        if (!keeps_xattr(name))
            continue;
        if (strlen(name) > TREE_NAME_MAX)
            return error_set(err, ERR_INVALID, "an attribute's name is over %d bytes",
                             TREE_NAME_MAX);
        attributes_add_xattr(attributes, name, value, size);
    }
    return 0;
}

/* Gives a sparse file a span like any other's. */
static int spread_out(struct layer *layer, uint64_t size_bytes, struct span *ret, struct error *err)
{
    struct work *work = layer->work;
    if (work_charge(work, size_bytes, err) < 0 || work_extend(work, size_bytes, ret, err) < 0)
        return err->code;
    for (;;) {
        const void *data;
        size_t length;
        la_int64_t offset;
        int status = archive_read_data_block(layer->reader.archive, &data, &length, &offset);
        if (status == ARCHIVE_EOF)
            return 0;
        if (status != ARCHIVE_OK || offset < 0 || (uint64_t)offset + length > size_bytes)
            return error_set(err, ERR_INVALID, "its map of holes is malformed");
        if (work_write(work, work->fd, ret->offset + (uint64_t)offset, data, length, err) < 0)
            return err->code;
    }
}

static int find_data(struct layer *layer, struct span *ret, struct error *err)
{
    uint64_t size_bytes = (uint64_t)MAX(archive_entry_size(layer->entry), 0);
    if (archive_entry_sparse_count(layer->entry) > 0)
        return spread_out(layer, size_bytes, ret, err);

    struct archive *archive = layer->reader.archive;
    uint64_t start = (uint64_t)archive_filter_bytes(archive, 0);
    if (archive_read_data_skip(archive) != ARCHIVE_OK ||
        (uint64_t)archive_filter_bytes(archive, 0) - start < size_bytes)
        return error_set(err, ERR_INVALID, "its contents are cut short");
    *ret = (struct span){layer->tar.offset + start, size_bytes};
    return 0;
}

static int read_attributes(struct layer *layer, struct attributes *out, struct error *err)
{
    struct archive_entry *entry = layer->entry;
    if ((uint64_t)archive_entry_uid(entry) > ID_MAX || (uint64_t)archive_entry_gid(entry) > ID_MAX)
        return error_set(err, ERR_INVALID, "its owner or group is out of range");
    out->mode = archive_entry_mode(entry) & (S_IFMT | 07777);
    out->uid = (uint32_t)archive_entry_uid(entry);
    out->gid = (uint32_t)archive_entry_gid(entry);
    out->modified = (struct timespec){archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    if (read_xattrs(entry, out, err) < 0)
        return err->code;

    switch (out->mode & S_IFMT) {
    case S_IFREG:
        return find_data(layer, &out->data, err);
    case S_IFLNK:
        out->mode = S_IFLNK | 0777;
        out->target = xstrdup(archive_entry_symlink(entry) ?: "");
        if (!*out->target || strlen(out->target) > TREE_PATH_MAX)
            return error_set(err, ERR_INVALID, "its target must have 1 to %d bytes", TREE_PATH_MAX);
        return 0;
    case S_IFCHR:
    case S_IFBLK:
        if (archive_entry_rdevmajor(entry) > MAJOR_MAX ||
            archive_entry_rdevminor(entry) > MINOR_MAX)
            return error_set(err, ERR_INVALID, "its device number is out of range");
        out->major = (uint32_t)archive_entry_rdevmajor(entry);
        out->minor = (uint32_t)archive_entry_rdevminor(entry);
        return 0;
    case S_IFDIR:
    case S_IFIFO:
        return 0;
    default:
        return error_set(err, ERR_INVALID, "it is of no known type");
    }
}

static int apply_whiteout(struct tree *tree, const char *directory, const char *name,
                          struct error *err)
{
    if (text_equal(name, OPAQUE))
        return tree_hide(tree, directory, true, err);
    if (text_after(name, PRIVATE))
        return 0;
    const char *hidden = text_after(name, WHITEOUT);
    if (!*hidden || text_equal(hidden, ".") || text_equal(hidden, ".."))
        return error_set(err, ERR_INVALID, "a whiteout must name a file");
    AUTO_FREE char *path = xasprintf("%s%s", directory, hidden);
    return tree_hide(tree, path, false, err);
}

static int apply_entry(struct layer *layer, const char *path, struct tree *tree, struct error *err)
{
    AUTO_FREE char *name = xstrdup(basename(path));
    AUTO_FREE char *directory = xstrndup(path, strlen(path) - strlen(name));
    if (text_after(directory, PRIVATE) || strstr(directory, "/" PRIVATE))
        return 0;
    if (text_after(name, WHITEOUT))
        return apply_whiteout(tree, directory, name, err);
    if (archive_entry_hardlink(layer->entry))
        return tree_link(tree, path, archive_entry_hardlink(layer->entry), err);

    AUTO(attributes_free) struct attributes attributes = {0};
    return read_attributes(layer, &attributes, err) ?: tree_put(tree, path, &attributes, err);
}

static int apply_entries(struct layer *layer, struct tree *tree, struct error *err)
{
    for (;;) {
        int status = archive_read_next_header(layer->reader.archive, &layer->entry);
        if (status == ARCHIVE_EOF)
            return 0;
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return error_set(err, ERR_INVALID, "its tar is damaged: %s",
                             reader_problem(&layer->reader));
        AUTO_FREE char *path = xstrdup(archive_entry_pathname(layer->entry) ?: "");
        if (apply_entry(layer, path, tree, err) < 0)
            return error_wrap(err, "the entry \"%.200s\"", path);
    }
}

int layer_apply(struct work *work, struct span tar, struct tree *tree, struct error *err)
{
    struct layer layer = {.work = work, .tar = tar, .reader = reader_new(work, tar)};
    archive_read_support_format_tar(layer.reader.archive);
    archive_read_support_format_empty(layer.reader.archive);
    /* Else "._x" is taken for a part of "x" on some systems. */
    archive_read_set_format_option(layer.reader.archive, "tar", "mac-ext", NULL);
    tree->layer++;
    int result = reader_open(&layer.reader)
                     ? apply_entries(&layer, tree, err)
                     : error_set(err, ERR_INVALID,
                                 "it is no tar, plain or compressed by gzip, zstd, xz or bzip2");
    reader_free(&layer.reader);
    return result;
}
