#include "native/file_call.h"

#include "base/text.h"
#include "http/outflow.h"
#include "settings/settings.h"

#include <string.h>

#define USER_MAX 256

int file_open(struct call *call, const char *user, Guest__FileCall *file, struct transfer **ret,
              struct error *err)
{
    if (user && strlen(user) > USER_MAX)
        return error_set(err, ERR_INVALID, "`user` may have up to %d bytes", USER_MAX);
    file->user = (char *)(user ?: "");
    return transfer_open(call->org_id, call->sandbox_id, file, ret, err);
}

void file_send(struct call *call, int status, struct transfer *transfer,
               const Guest__FileEntry *entry)
{
    http_add_header(call->exchange, "Cache-Control", "no-store");
    http_add_header(call->exchange, "X-Content-Type-Options", "nosniff");
    http_start(call->exchange, status, "application/octet-stream", (int64_t)entry->data_bytes);
    if (text_equal(http_method(call->exchange), "HEAD"))
        return;
    struct error err;
    const char *data;
    ssize_t got;
    do
        got = transfer_read(transfer, &data, &err);
    while (got > 0 && http_write(call->exchange, data, (size_t)got, &err) == 0);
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

int file_check_encoding(const struct call *call, struct error *err)
{
    if (strcasecmp(http_header(call->exchange, "content-encoding") ?: "identity", "identity") == 0)
        return 0;
    return error_reason(err, ERR_INVALID, REASON_STATUS(415),
                        "the body must be sent as it is, with no Content-Encoding");
}
