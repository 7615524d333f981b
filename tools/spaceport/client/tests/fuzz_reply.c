/* Whatever a server sends, the error is fit for a terminal. */
#include "client/reply.h"

#include "json/json.h"

#include <assert.h>

static void check(const struct error *err)
{
    assert(err->code < 0 && *err->message);
    for (const char *c = err->message; *c; c++)
        assert((unsigned char)*c >= ' ');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf body = {0};
    buf_append(&body, data, size);
    struct error err;
    reply_error(400 + (long)(size % 110), &body, &err);
    check(&err);

    AUTO_JSON json_t *operation = json_loadb(buf_text(&body), size, 0, NULL);
    reply_operation_error(operation, &err);
    check(&err);
    return 0;
}
