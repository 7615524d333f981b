/* GET and PUT of {sb}/files and {sb}/files/tar: bodies of any size, a piece at a time. */
#include "native/routes/files.h"

#include "base/text.h"
#include "core/tar.h"
#include "dialect/file_options.h"
#include "http/outflow.h"
#include "native/file_call.h"
#include "native/file_name.h"
#include "settings/settings.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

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

int download_file(struct call *call, struct error *err)
{
    AUTO_FREE char *path = NULL;
    Guest__FileCall file = GUEST__FILE_CALL__INIT;
    if (file_name_from_query(http_url(call->exchange), "path", &path, err) < 0 ||
        file_set_user(&file, param(call, "user"), err) < 0)
        return ERR_INVALID;
    file.path = path;
    return file_result(file_download(call->exchange, call->org_id, call->sandbox_id, &file, err),
                       err);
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

int upload_file(struct call *call, struct error *err)
{
    Guest__FileWrite arguments = GUEST__FILE_WRITE__INIT;
    Guest__FileEntry entry = GUEST__FILE_ENTRY__INIT;
    Guest__FileTime modified = GUEST__FILE_TIME__INIT;
    AUTO_FREE char *path = NULL;
    if (file_name_from_query(http_url(call->exchange), "path", &path, err) < 0 ||
        read_flag(call, "parents", &arguments.parents, err) < 0 ||
        file_check_encoding(call->exchange, err) < 0 ||
        read_attributes(call, &entry, &modified, err) < 0 || read_placement(call, &entry, err) < 0)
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
    r = r ?: file_copy_in(file_read_body, call->exchange, transfer, err) ?: transfer_commit(transfer, err)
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
    int r = read_flag(call, "parents", &arguments.parents, err) ?: file_check_encoding(call->exchange, err)
            ?: open_at_path(call, file, &transfer, err) ?: unpack(call->exchange, transfer, err)
            ?: transfer_finish(transfer, &done, err);
    return file_result(r, err)
               ?: call_reply(call, json_pack("{s:I, s:I}", "entries", (json_int_t)done.entries,
                                             "bytes_written", (json_int_t)done.bytes));
}
