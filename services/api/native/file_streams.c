/* GET and PUT of {sb}/files and {sb}/files/tar: bodies of any size, a piece at a time. */
#include "native/routes/files.h"

#include "base/text.h"
#include "core/tar.h"
#include "http/outflow.h"
#include "native/file_call.h"
#include "native/file_name.h"
#include "native/file_options.h"
#include "settings/settings.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define ETAG_SIZE 80
#define TAR_PADDING_MAX_BYTES MIB(16)

static const char *param(const struct call *call, const char *name)
{
    return url_param(http_url(call->exchange), name);
}

static int read_flag(const struct call *call, const char *name, protobuf_c_boolean *ret,
                     struct error *err)
{
    const char *text = param(call, name) ?: "false";
    *ret = text_equal(text, "true") || text_equal(text, "1");
    if (!*ret && !text_equal(text, "false") && !text_equal(text, "0"))
        return error_set(err, ERR_INVALID, "`%s` must be true or false", name);
    return 0;
}

static int open_at_path(struct call *call, Guest__FileCall file, struct transfer **ret,
                        struct error *err)
{
    AUTO_FREE char *path = NULL;
    if (file_name_from_query(http_url(call->exchange), "path", &path, err) < 0)
        return ERR_INVALID;
    file.path = path;
    return file_open(call, param(call, "user"), &file, ret, err);
}

static void make_etag(const Guest__FileEntry *entry, char out[ETAG_SIZE])
{
    text_format(out, ETAG_SIZE, "\"%" PRIx64 "-%" PRIx64 "-%" PRIx64 ".%" PRIx32 "\"", entry->inode,
                entry->size_bytes, (uint64_t)entry->modified->seconds,
                entry->modified->nanoseconds);
}

static void add_file_headers(struct http_exchange *exchange, const Guest__FileEntry *entry)
{
    char text[ETAG_SIZE];
    http_add_header(exchange, "Accept-Ranges", "bytes");
    make_etag(entry, text);
    http_add_header(exchange, "ETag", text);
    text_format(text, sizeof(text), "%04o", entry->mode & ALLPERMS);
    http_add_header(exchange, "X-File-Mode", text);
    file_format_time(entry->modified, text);
    http_add_header(exchange, "X-File-Mtime", text);
    struct tm date;
    gmtime_r(&(time_t){file_time_ms(entry->modified) / 1000}, &date);
    strftime(text, sizeof(text), "%a, %d %b %Y %H:%M:%S GMT", &date);
    http_add_header(exchange, "Last-Modified", text);
}

/* Without a range, the whole file. */
static int open_range(struct call *call, Guest__FileRead *range, struct transfer **transfer,
                      const Guest__FileEntry **ret, struct error *err)
{
    Guest__FileRead whole = GUEST__FILE_READ__INIT;
    whole.length = INT64_MAX;
    Guest__FileCall file = GUEST__FILE_CALL__INIT;
    file_verb(&file, READ, read, range ?: &whole);
    transfer_close(transfer);
    return open_at_path(call, file, transfer, err) ?: transfer_first(*transfer, ret, err);
}

/* A date is never taken for a match: a file can change twice in its second. */
static bool is_range_stale(const struct call *call, const Guest__FileEntry *entry)
{
    char etag[ETAG_SIZE];
    make_etag(entry, etag);
    return !text_equal(http_header(call->exchange, "if-range") ?: etag, etag);
}

int download_file(struct call *call, struct error *err)
{
    Guest__FileRead range = GUEST__FILE_READ__INIT;
    bool is_part = file_parse_range(http_header(call->exchange, "range") ?: "", &range);
    AUTO_TRANSFER struct transfer *transfer = NULL;
    const Guest__FileEntry *entry;
    int r = open_range(call, is_part ? &range : NULL, &transfer, &entry, err);
    if (r == 0 && is_part && is_range_stale(call, entry)) {
        is_part = false;
        r = open_range(call, NULL, &transfer, &entry, err);
    }
    if (r != 0)
        return file_result(r, err);

    char text[ETAG_SIZE];
    if (is_part && entry->data_bytes == 0) {
        text_format(text, sizeof(text), "bytes */%" PRIu64, entry->size_bytes);
        http_add_header(call->exchange, "Content-Range", text);
        return error_reason(err, ERR_INVALID, REASON_STATUS(416),
                            "the range is outside the file, which has %" PRIu64 " bytes",
                            entry->size_bytes);
    }
    if (is_part) {
        text_format(text, sizeof(text), "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, entry->offset,
                    entry->offset + entry->data_bytes - 1, entry->size_bytes);
        http_add_header(call->exchange, "Content-Range", text);
    }
    add_file_headers(call->exchange, entry);
    file_send(call, is_part ? 206 : 200, transfer, entry);
    return 0;
}

static int read_placement(const struct call *call, Guest__FileEntry *entry, struct error *err)
{
    protobuf_c_boolean appends;
    if (read_flag(call, "append", &appends, err) < 0)
        return ERR_INVALID;
    if (appends)
        entry->placement = GUEST__FILE_PLACEMENT__FILE_PLACEMENT_APPEND;
    const char *range = http_header(call->exchange, "content-range");
    if (!range)
        return 0;
    uint64_t length;
    if (appends || !file_parse_content_range(range, &entry->offset, &length) ||
        length != entry->size_bytes)
        return error_set(err, ERR_INVALID,
                         "Content-Range must be \"bytes <first>-<last>/*\", agree with "
                         "Content-Length, and come without `append`");
    entry->placement = GUEST__FILE_PLACEMENT__FILE_PLACEMENT_AT_OFFSET;
    return 0;
}

static int read_attributes(const struct call *call, Guest__FileEntry *entry,
                           Guest__FileTime *modified, struct error *err)
{
    const char *mode = param(call, "mode"), *mtime = param(call, "mtime");
    if (mode && !file_parse_mode(mode, &entry->mode))
        return error_set(err, ERR_INVALID, "`mode` must be permissions in octal, such as 644");
    if (mtime && !file_parse_time(mtime, modified))
        return error_set(err, ERR_INVALID,
                         "`mtime` must be seconds since 1970, with up to nine decimals");
    entry->default_mode = !mode;
    entry->modified = mtime ? modified : NULL;
    entry->size_bytes = http_request_head(call->exchange)->content_length;
    return 0;
}

static int send_body(struct http_exchange *exchange, struct transfer *transfer, struct error *err)
{
    AUTO_BUF struct buf piece = {0};
    for (;; buf_clear(&piece)) {
        ssize_t got = file_read_body(exchange, &piece, err);
        if (got <= 0)
            return (int)got;
        if (transfer_write(transfer, piece.data, piece.length, err) < 0)
            return error_failure(err->code);
    }
}

int upload_file(struct call *call, struct error *err)
{
    Guest__FileWrite arguments = GUEST__FILE_WRITE__INIT;
    Guest__FileEntry entry = GUEST__FILE_ENTRY__INIT;
    Guest__FileTime modified = GUEST__FILE_TIME__INIT;
    AUTO_FREE char *path = NULL;
    if (file_name_from_query(http_url(call->exchange), "path", &path, err) < 0 ||
        read_flag(call, "parents", &arguments.parents, err) < 0 ||
        file_check_encoding(call, err) < 0 || read_attributes(call, &entry, &modified, err) < 0 ||
        read_placement(call, &entry, err) < 0)
        return ERR_INVALID;
    entry.path = path;

    Guest__FileCall file = GUEST__FILE_CALL__INIT;
    file_verb(&file, WRITE, write, &arguments);
    AUTO_TRANSFER struct transfer *transfer = NULL;
    int r = file_open(call, param(call, "user"), &file, &transfer, err)
                ?: transfer_add(transfer, &entry, err);
    /* A long upload is refused before much of it is sent; a short one travels in one piece. */
    if (r == 0 && (entry.size_bytes == 0 || entry.size_bytes > TRANSFER_PIECE_BYTES))
        r = transfer_flush(transfer, err);
    Guest__FileDone done = GUEST__FILE_DONE__INIT;
    r = r ?: send_body(call->exchange, transfer, err) ?: transfer_commit(transfer, err)
          ?: transfer_finish(transfer, &done, err);
    return file_result(r, err)
               ?: call_reply(call, json_pack("{s:I}", "bytes_written", (json_int_t)done.bytes));
}

static int send_gathered(struct http_exchange *exchange, struct buf *out, size_t least_bytes,
                         struct error *err)
{
    if (out->length < least_bytes)
        return 0;
    int r = http_write(exchange, out->data, out->length, err);
    buf_clear(out);
    return r;
}

static int pack_bytes(struct http_exchange *exchange, struct transfer *transfer,
                      struct tar_writer *writer, struct buf *out, struct error *err)
{
    for (;;) {
        const char *data;
        ssize_t got = transfer_read(transfer, &data, err);
        if (got < 0)
            return (int)got;
        if (got > 0)
            tar_write(writer, data, (size_t)got);
        else
            tar_pad(writer);
        int r = send_gathered(exchange, out, TRANSFER_PIECE_BYTES / 2, err);
        if (r < 0 || got == 0)
            return r;
    }
}

static int pack(struct http_exchange *exchange, struct transfer *transfer,
                const Guest__FileEntry *entry, struct error *err)
{
    AUTO_BUF struct buf out = {0};
    AUTO(tar_writer_free) struct tar_writer *writer = tar_writer_new(&out);
    int r = 1;
    while (r > 0 && (r = tar_add(writer, entry, err)) == 0) {
        if (pack_bytes(exchange, transfer, writer, &out, err) < 0)
            return error_failure(err->code);
        r = transfer_next(transfer, &entry, err);
    }
    if (r == 0) {
        tar_end(writer);
    } else {
        /* Too late for a status. Where a header belongs, this is no part of any file. */
        text_sanitize(err->message);
        buf_printf(&out, "\nspaceport-error: %s\n", err->message);
    }
    int sent = send_gathered(exchange, &out, 0, err);
    return r ?: sent;
}

int download_tar(struct call *call, struct error *err)
{
    Guest__FilePack arguments = GUEST__FILE_PACK__INIT;
    Guest__FileCall file = GUEST__FILE_CALL__INIT;
    file_verb(&file, PACK, pack, &arguments);
    AUTO_TRANSFER struct transfer *transfer = NULL;
    const Guest__FileEntry *entry;
    int r = read_flag(call, "follow", &arguments.follow, err)
                ?: open_at_path(call, file, &transfer, err) ?: transfer_first(transfer, &entry, err);
    if (r != 0)
        return file_result(r, err);

    http_add_header(call->exchange, "Cache-Control", "no-store");
    http_start(call->exchange, 200, "application/x-tar", HTTP_LENGTH_UNKNOWN);
    if (!text_equal(http_method(call->exchange), "HEAD") &&
        pack(call->exchange, transfer, entry, err) < 0)
        http_abort(call->exchange);
    return 0;
}

static int unpack_bytes(struct tar_reader *reader, struct transfer *transfer, struct error *err)
{
    for (;;) {
        const char *data;
        ssize_t got = tar_read(reader, &data, err);
        if (got <= 0)
            return (int)got ?: transfer_commit(transfer, err);
        if (transfer_write(transfer, data, (size_t)got, err) < 0)
            return error_failure(err->code);
    }
}

/* A client that is still sending the archive's padding would miss the response. */
static int skip_padding(struct http_exchange *exchange, struct error *err)
{
    AUTO_BUF struct buf piece = {0};
    for (size_t skipped = 0; skipped < TAR_PADDING_MAX_BYTES; buf_clear(&piece)) {
        ssize_t got = file_read_body(exchange, &piece, err);
        if (got <= 0)
            return (int)got;
        skipped += (size_t)got;
    }
    return error_set(err, ERR_INVALID, "the body goes on after the end of the tar stream");
}

static int unpack(struct http_exchange *exchange, struct transfer *transfer, struct error *err)
{
    AUTO(tar_reader_free) struct tar_reader *reader = tar_reader_new(file_read_body, exchange);
    const Guest__FileEntry *entry;
    int r;
    while ((r = tar_next(reader, &entry, err)) > 0)
        if (transfer_add(transfer, entry, err) < 0 ||
            (S_ISREG(entry->mode) && unpack_bytes(reader, transfer, err) < 0))
            return error_failure(err->code);
    return r ?: skip_padding(exchange, err);
}

int upload_tar(struct call *call, struct error *err)
{
    Guest__FileUnpack arguments = GUEST__FILE_UNPACK__INIT;
    Guest__FileCall file = GUEST__FILE_CALL__INIT;
    file_verb(&file, UNPACK, unpack, &arguments);
    AUTO_TRANSFER struct transfer *transfer = NULL;
    Guest__FileDone done = GUEST__FILE_DONE__INIT;
    int r = read_flag(call, "parents", &arguments.parents, err) ?: file_check_encoding(call, err)
            ?: open_at_path(call, file, &transfer, err) ?: unpack(call->exchange, transfer, err)
            ?: transfer_finish(transfer, &done, err);
    return file_result(r, err)
               ?: call_reply(call, json_pack("{s:I, s:I}", "entries", (json_int_t)done.entries,
                                             "bytes_written", (json_int_t)done.bytes));
}
