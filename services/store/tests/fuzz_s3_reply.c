#include "objects/s3_reply.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf xml = {0};
    buf_append(&xml, data, size);
    AUTO(s3_reply_free) struct s3_reply reply = {0};
    struct error err;
    int result = s3_reply_parse(&xml, 1900000000, &reply, &err);
    assert(result == 0 || result == ERR_PROTOCOL);
    assert(result < 0 || reply.is_listing || reply.listing.count == 0);
    return 0;
}
