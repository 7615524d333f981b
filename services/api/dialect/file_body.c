#include "dialect/file_body.h"

#include "base/text.h"
#include "dialect/fault.h"
#include "dialect/file_options.h"
#include "http/outflow.h"
#include "settings/settings.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define ETAG_SIZE 80

void file_send(struct http_exchange *exchange, int status, struct transfer *transfer,
               const Guest__FileEntry *entry)
{
    http_add_header(exchange, "Cache-Control", "no-store");
    http_add_header(exchange, "X-Content-Type-Options", "nosniff");
    http_start(exchange, status, "application/octet-stream", (int64_t)entry->data_bytes);
    if (text_equal(http_method(exchange), "HEAD"))
        return;
    struct error err;
    const char *data;
    ssize_t got;
    do
        got = transfer_read(transfer, &data, &err);
    while (got > 0 && http_write(exchange, data, (size_t)got, &err) == 0);
}

ssize_t file_read_body(void *exchange, struct buf *out, struct error *err)
{
    http_set_patience(exchange, settings.api_transfer_stall_s * 1000);
    ssize_t got = http_read(exchange, out, err);
    if (got == ERR_TIMEOUT)
        return error_reason(err, ERR_INVALID, REASON_STATUS(408), "the body stopped coming");
    if (got == ERR_CLOSED)
        return error_set(err, ERR_INVALID, "the connection ended within the body");
    return got;
}

int file_check_encoding(const struct http_exchange *exchange, struct error *err)
{
    if (strcasecmp(http_header(exchange, "content-encoding") ?: "identity", "identity") == 0)
        return 0;
    return error_reason(err, ERR_INVALID, REASON_STATUS(415),
                        "the body must be sent as it is, with no Content-Encoding");
}

int file_copy_in(body_source *source, void *arg, struct transfer *transfer, struct error *err)
{
    AUTO_BUF struct buf piece = {0};
    for (;; buf_clear(&piece)) {
        ssize_t got = source(arg, &piece, err);
        if (got <= 0)
            return (int)got;
        if (transfer_write(transfer, piece.data, piece.length, err) < 0)
            return error_failure(err->code);
    }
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
static int open_range(const char *org_id, const char *sandbox_id, Guest__FileCall file,
                      Guest__FileRead *range, struct transfer **transfer,
                      const Guest__FileEntry **ret, struct error *err)
{
    Guest__FileRead whole = GUEST__FILE_READ__INIT;
    whole.length = INT64_MAX;
    file_verb(&file, READ, read, range ?: &whole);
    transfer_close(transfer);
    return transfer_open(org_id, sandbox_id, &file, transfer, err)
               ?: transfer_first(*transfer, ret, err);
}

/* A date is never taken for a match: a file can change twice in its second. */
static bool is_range_stale(const struct http_exchange *exchange, const Guest__FileEntry *entry)
{
    char etag[ETAG_SIZE];
    make_etag(entry, etag);
    return !text_equal(http_header(exchange, "if-range") ?: etag, etag);
}

int file_download(struct http_exchange *exchange, const char *org_id, const char *sandbox_id,
                  const Guest__FileCall *call, struct error *err)
{
    Guest__FileRead range = GUEST__FILE_READ__INIT;
    bool is_part = file_parse_range(http_header(exchange, "range") ?: "", &range);
    AUTO_TRANSFER struct transfer *transfer = NULL;
    const Guest__FileEntry *entry;
    int r = open_range(org_id, sandbox_id, *call, is_part ? &range : NULL, &transfer, &entry, err);
    if (r == 0 && is_part && is_range_stale(exchange, entry)) {
        is_part = false;
        r = open_range(org_id, sandbox_id, *call, NULL, &transfer, &entry, err);
    }
    if (r != 0)
        return r;

    char text[ETAG_SIZE];
    if (is_part && entry->data_bytes == 0) {
        text_format(text, sizeof(text), "bytes */%" PRIu64, entry->size_bytes);
        http_add_header(exchange, "Content-Range", text);
        return error_reason(err, ERR_INVALID, REASON_STATUS(416),
                            "the range is outside the file, which has %" PRIu64 " bytes",
                            entry->size_bytes);
    }
    if (is_part) {
        text_format(text, sizeof(text), "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, entry->offset,
                    entry->offset + entry->data_bytes - 1, entry->size_bytes);
        http_add_header(exchange, "Content-Range", text);
    }
    add_file_headers(exchange, entry);
    file_send(exchange, is_part ? 206 : 200, transfer, entry);
    return 0;
}
