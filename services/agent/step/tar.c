#include "step/tar.h"

#include "base/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <string.h>

#define PIECE_BYTES KIB(128)

static void free_archive(struct archive **archive)
{
    archive_free(*archive);
}

#define AUTO_ARCHIVE AUTO(free_archive)

static int fail(struct archive *archive, const char *what, struct error *err)
{
    const char *why = archive_error_string(archive) ?: "it failed";
    int number = archive_errno(archive);
    return error_set(err, ERR_INVALID, "%s: %s%s%s", what, why, number > 0 ? ": " : "",
                     number > 0 ? strerror(number) : "");
}

static struct archive *new_reader(void)
{
    struct archive *reader = archive_read_new();
    archive_read_support_format_tar(reader);
    archive_read_support_filter_gzip(reader);
    archive_read_support_filter_bzip2(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_zstd(reader);
    return reader;
}

/* A warning is about a name that is not ASCII, whose bytes are kept. */
static bool is_entry(int status)
{
    return status == ARCHIVE_OK || status == ARCHIVE_WARN;
}

bool tar_is_archive(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO_ARCHIVE struct archive *reader = new_reader();
    struct archive_entry *entry;
    return fd >= 0 && archive_read_open_fd(reader, fd, PIECE_BYTES) == ARCHIVE_OK &&
           is_entry(archive_read_next_header(reader, &entry));
}

static int unpack_entry(struct archive *reader, struct archive *disk, struct archive_entry *entry,
                        const char *directory, struct error *err)
{
    AUTO_FREE char *name = xstrdup(archive_entry_pathname(entry) ?: "");
    AUTO_FREE char *path = xasprintf("%s/%s", directory, name);
    archive_entry_copy_pathname(entry, path);
    if (archive_entry_hardlink(entry)) {
        AUTO_FREE char *target = xasprintf("%s/%s", directory, archive_entry_hardlink(entry));
        archive_entry_copy_hardlink(entry, target);
    }
    if (!is_entry(archive_write_header(disk, entry)))
        return fail(disk, name, err);
    for (;;) {
        const void *data;
        size_t length;
        la_int64_t offset;
        int status = archive_read_data_block(reader, &data, &length, &offset);
        if (status == ARCHIVE_EOF)
            return is_entry(archive_write_finish_entry(disk)) ? 0 : fail(disk, name, err);
        if (status != ARCHIVE_OK)
            return fail(reader, name, err);
        if (archive_write_data_block(disk, data, length, offset) < 0)
            return fail(disk, name, err);
    }
}

int tar_unpack(int fd, const char *directory, struct error *err)
{
    AUTO_ARCHIVE struct archive *reader = new_reader(), *disk = archive_write_disk_new();
    archive_write_disk_set_options(disk, ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_PERM |
                                             ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_XATTR |
                                             ARCHIVE_EXTRACT_SECURE_NODOTDOT |
                                             ARCHIVE_EXTRACT_SECURE_SYMLINKS);
    if (archive_read_open_fd(reader, fd, PIECE_BYTES) != ARCHIVE_OK)
        return fail(reader, "read the tar archive", err);
    struct archive_entry *entry;
    int status;
    while (is_entry(status = archive_read_next_header(reader, &entry)))
        if (unpack_entry(reader, disk, entry, directory, err) < 0)
            return err->code;
    if (status != ARCHIVE_EOF)
        return fail(reader, "read the tar archive", err);
    return is_entry(archive_write_close(disk)) ? 0 : fail(disk, "finish the directories", err);
}

static void free_resolver(struct archive_entry_linkresolver **links)
{
    archive_entry_linkresolver_free(*links);
}

static int pack_contents(struct archive *disk, struct archive *writer, const char *name,
                         struct error *err)
{
    static char piece[PIECE_BYTES];
    for (la_ssize_t length; (length = archive_read_data(disk, piece, sizeof(piece))) != 0;) {
        if (length < 0)
            return fail(disk, name, err);
        if (archive_write_data(writer, piece, (size_t)length) < 0)
            return fail(writer, name, err);
    }
    return 0;
}

static int pack_tree(struct archive *writer, const char *path, const char *name, struct error *err)
{
    AUTO_ARCHIVE struct archive *disk = archive_read_disk_new();
    AUTO(free_resolver) struct archive_entry_linkresolver *links = archive_entry_linkresolver_new();
    archive_entry_linkresolver_set_strategy(links, ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE);
    archive_read_disk_set_behavior(disk, ARCHIVE_READDISK_NO_ACL | ARCHIVE_READDISK_NO_FFLAGS);
    if (archive_read_disk_open(disk, path) != ARCHIVE_OK)
        return fail(disk, name, err);
    struct archive_entry *entry, *deferred; /* never, for tar */
    int status;
    while (is_entry(status = archive_read_next_header(disk, &entry))) {
        archive_read_disk_descend(disk);
        if (archive_entry_filetype(entry) == AE_IFSOCK)
            continue;
        AUTO_FREE char *renamed =
            xasprintf("%s%s", name, text_after(archive_entry_pathname(entry), path) ?: "");
        archive_entry_copy_pathname(entry, renamed);
        archive_entry_linkify(links, &entry, &deferred);
        if (!is_entry(archive_write_header(writer, entry)))
            return fail(writer, renamed, err);
        if (archive_entry_filetype(entry) == AE_IFREG && archive_entry_size(entry) > 0 &&
            pack_contents(disk, writer, renamed, err) < 0)
            return err->code;
    }
    return status == ARCHIVE_EOF ? 0 : fail(disk, name, err);
}

int tar_pack(const json_t *matches, int fd, struct error *err)
{
    AUTO_ARCHIVE struct archive *writer = archive_write_new();
    if (archive_write_set_format_pax(writer) != ARCHIVE_OK ||
        archive_write_set_options(writer, "hdrcharset=BINARY") != ARCHIVE_OK ||
        archive_write_set_bytes_per_block(writer, (int)KIB(64)) != ARCHIVE_OK ||
        archive_write_open_fd(writer, fd) != ARCHIVE_OK)
        return fail(writer, "write the archive", err);
    for (size_t i = 0; i < json_array_size(matches); i++) {
        const json_t *match = json_array_get(matches, i);
        const char *name = json_string_value(json_array_get(match, 1));
        /* Those stand for directories, whose own names a copy drops. */
        bool is_nameless = !*name || text_equal(name, ".") || text_equal(name, "..");
        AUTO_FREE char *numbered = xasprintf("%06zu/%s", i, is_nameless ? "directory" : name);
        if (pack_tree(writer, json_string_value(json_array_get(match, 0)), numbered, err) < 0)
            return err->code;
    }
    return archive_write_close(writer) == ARCHIVE_OK ? 0 : fail(writer, "write the archive", err);
}
