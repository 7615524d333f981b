#include "native/file_call.h"

#include "base/text.h"
#include "http/outflow.h"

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
