/* libarchive converts names by the locale. Reading, we stay in "C": there the conversion of a name
 * that is not ASCII fails with a warning and the bytes are kept, while in a UTF-8 locale they would
 * be normalized. Writing, names can be marked as binary, but GNU tar warns of each. So those that
 * are UTF-8 go through a second writer, in a UTF-8 locale; both append whole entries. */
#include "core/tar.h"

#include "base/text.h"
#include "core/transfer.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>
#include <string.h>

struct tar_reader {
    struct archive *archive;
    tar_source *source;
    void *arg;
    struct buf input, output;
    bool is_open, has_failed;
    size_t header_bytes; /* read since the last of a file's bytes */
    uint64_t left_bytes;
    struct error failure;
    Guest__FileEntry entry;
    Guest__FileTime modified;
};

static la_ssize_t on_read(UNUSED struct archive *archive, void *arg, const void **ret)
{
    struct tar_reader *reader = arg;
    buf_clear(&reader->input);
    ssize_t got = reader->header_bytes > TAR_HEADERS_MAX_BYTES
                      ? error_set(&reader->failure, ERR_INVALID,
                                  "an entry of the tar stream has over %zu MiB of headers",
                                  TAR_HEADERS_MAX_BYTES >> 20)
                      : reader->source(reader->arg, &reader->input, &reader->failure);
    reader->has_failed |= got < 0;
    reader->header_bytes += reader->input.length;
    *ret = reader->input.data;
    return got < 0 ? ARCHIVE_FATAL : got;
}

struct tar_reader *tar_reader_new(tar_source *source, void *arg)
{
    struct tar_reader *reader = xmalloc(sizeof(*reader));
    *reader = (struct tar_reader){.archive = archive_read_new(), .source = source, .arg = arg};
    if (!reader->archive || archive_read_support_format_tar(reader->archive) != ARCHIVE_OK)
        abort();
    /* Else "._x" is taken for a part of "x" on some systems. */
    archive_read_set_format_option(reader->archive, "tar", "mac-ext", NULL);
    return reader;
}

void tar_reader_free(struct tar_reader **pointer)
{
    AUTO_FREE struct tar_reader *reader = take(pointer);
    if (!reader)
        return;
    archive_read_free(reader->archive);
    buf_free(&reader->input);
    buf_free(&reader->output);
}

static int read_failed(const struct tar_reader *reader, struct error *err)
{
    if (reader->has_failed) {
        *err = reader->failure;
        return error_failure(err->code);
    }
    return error_set(err, ERR_INVALID, "the body is not a whole, uncompressed tar stream: %s",
                     archive_error_string(reader->archive) ?: "malformed header");
}

static bool take_name(char **field, const char *name)
{
    *field = (char *)(name ?: "");
    return strlen(*field) <= FILE_PATH_MAX;
}

int tar_next(struct tar_reader *reader, const Guest__FileEntry **ret, struct error *err)
{
    if (!reader->is_open &&
        archive_read_open(reader->archive, reader, NULL, on_read, NULL) != ARCHIVE_OK)
        return read_failed(reader, err);
    reader->is_open = true;
    reader->header_bytes = 0;
    struct archive_entry *header;
    int result = archive_read_next_header(reader->archive, &header);
    if (reader->has_failed ||
        (result != ARCHIVE_OK && result != ARCHIVE_WARN && result != ARCHIVE_EOF))
        return read_failed(reader, err);
    if (result == ARCHIVE_EOF)
        return 0;

    Guest__FileEntry *entry = &reader->entry;
    guest__file_entry__init(entry);
    if (!take_name(&entry->path, archive_entry_pathname(header)) || !*entry->path ||
        !take_name(&entry->symlink_target, archive_entry_symlink(header)) ||
        !take_name(&entry->hardlink_target, archive_entry_hardlink(header)))
        return error_set(err, ERR_INVALID, "a name in a tar stream must have 1 to %d bytes",
                         FILE_PATH_MAX);
    entry->mode = *entry->hardlink_target ? archive_entry_perm(header) : archive_entry_mode(header);
    entry->size_bytes = (uint64_t)MAX(archive_entry_size(header), 0);
    reader->left_bytes = entry->size_bytes;
    guest__file_time__init(entry->modified = &reader->modified);
    reader->modified.seconds = archive_entry_mtime(header);
    reader->modified.nanoseconds = (uint32_t)archive_entry_mtime_nsec(header);
    *ret = entry;
    return 1;
}

ssize_t tar_read(struct tar_reader *reader, const char **ret, struct error *err)
{
    size_t size = MIN(reader->left_bytes, TRANSFER_PIECE_BYTES);
    if (size == 0)
        return 0;
    char *room = buf_reserve(&reader->output, size);
    reader->header_bytes = 0;
    ssize_t got = archive_read_data(reader->archive, room, size);
    if (got < 0 || reader->has_failed)
        return read_failed(reader, err);
    /* libarchive fills a sparse file's holes, but for one at the end. */
    if (got == 0) {
        memset(room, 0, size);
        got = (ssize_t)size;
    }
    reader->left_bytes -= (uint64_t)got;
    *ret = room;
    return got;
}

struct tar_writer {
    struct archive *text, *binary;
    struct archive *archive; /* the one that has the latest entry */
    struct archive_entry *header;
    struct buf *out; /* NULL once it is being freed */
};

static la_ssize_t on_write(UNUSED struct archive *archive, void *arg, const void *data,
                           size_t length)
{
    struct tar_writer *writer = arg;
    /* Failing keeps libarchive from padding a file that was cut short, to whatever size. */
    if (!writer->out)
        return ARCHIVE_FATAL;
    buf_append(writer->out, data, length);
    return (la_ssize_t)length;
}

static struct archive *open_output(struct tar_writer *writer, const char *options)
{
    struct archive *archive = archive_write_new();
    if (!archive || archive_write_set_format_pax(archive) != ARCHIVE_OK ||
        archive_write_set_options(archive, options) != ARCHIVE_OK ||
        archive_write_set_bytes_per_block(archive, 0) != ARCHIVE_OK ||
        archive_write_open(archive, writer, NULL, on_write, NULL) != ARCHIVE_OK)
        abort();
    return archive;
}

struct tar_writer *tar_writer_new(struct buf *out)
{
    struct tar_writer *writer = xmalloc(sizeof(*writer));
    *writer = (struct tar_writer){.header = archive_entry_new(), .out = out};
    if (!writer->header)
        abort();
    writer->archive = writer->text = open_output(writer, "");
    writer->binary = open_output(writer, "hdrcharset=BINARY");
    return writer;
}

void tar_writer_free(struct tar_writer **pointer)
{
    AUTO_FREE struct tar_writer *writer = take(pointer);
    if (!writer)
        return;
    writer->out = NULL;
    archive_entry_free(writer->header);
    archive_write_free(writer->text);
    archive_write_free(writer->binary);
}

static bool is_text(const char *name)
{
    return text_is_utf8(name, strlen(name));
}

static int write_header(struct tar_writer *writer, const Guest__FileEntry *entry)
{
    static locale_t utf8;
    static bool was_sought;
    if (!was_sought)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    was_sought = true;

    tar_pad(writer);
    bool has_text =
        is_text(entry->path) && is_text(entry->symlink_target) && is_text(entry->hardlink_target);
    writer->archive = has_text ? writer->text : writer->binary;
    locale_t before = uselocale(utf8);
    int result = archive_write_header(writer->archive, writer->header);
    uselocale(before);
    return result;
}

int tar_add(struct tar_writer *writer, const Guest__FileEntry *entry, struct error *err)
{
    mode_t type = entry->mode & S_IFMT;
    bool has_bytes = type == S_IFREG && !*entry->hardlink_target;
    if ((type != S_IFREG && type != S_IFDIR && type != S_IFLNK && type != S_IFIFO) ||
        (entry->data_bytes > 0 && !has_bytes))
        return error_set(err, ERR_PROTOCOL, "the sandbox sent an entry that a tree cannot hold");

    struct archive_entry *header = archive_entry_clear(writer->header);
    archive_entry_copy_pathname(header, entry->path);
    archive_entry_set_mode(header, entry->mode);
    archive_entry_set_size(header, (la_int64_t)entry->data_bytes);
    archive_entry_set_mtime(header, entry->modified->seconds, entry->modified->nanoseconds);
    archive_entry_set_uid(header, entry->uid);
    archive_entry_set_gid(header, entry->gid);
    if (type == S_IFLNK)
        archive_entry_copy_symlink(header, entry->symlink_target);
    else if (type == S_IFREG && !has_bytes)
        archive_entry_copy_hardlink(header, entry->hardlink_target);
    if (write_header(writer, entry) < ARCHIVE_WARN)
        return error_set(err, ERR_PROTOCOL, "cannot pack \"%.200s\": %s", entry->path,
                         archive_error_string(writer->archive) ?: "malformed entry");
    return 0;
}

void tar_write(struct tar_writer *writer, const void *data, size_t length)
{
    archive_write_data(writer->archive, data, length);
}

void tar_pad(struct tar_writer *writer)
{
    archive_write_finish_entry(writer->archive);
}

void tar_end(struct tar_writer *writer)
{
    archive_write_close(writer->archive);
}
