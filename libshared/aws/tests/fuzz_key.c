/* The input as the reply of a container credentials endpoint. */
#include "aws/key.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO_BUF struct buf reply = {0};
    AUTO(aws_key_free) struct aws_key key = {0};
    buf_append(&reply, data, size);
    if (aws_key_parse(&reply, &key, &err) == 0)
        assert(*key.secret && !strpbrk(key.id, "\r\n ") && !strpbrk(key.session_token, "\r\n "));
    return 0;
}
