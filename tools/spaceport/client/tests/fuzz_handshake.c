#include "client/handshake.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf input = {0};
    buf_append(&input, data, size);
    struct handshake answer;
    struct error err;
    if (handshake_parse(&input, &answer, &err) > 0)
        assert(answer.head_length + answer.body_length <= size);
    return 0;
}
