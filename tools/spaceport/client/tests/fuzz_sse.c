/* The events must not depend on how the network cuts the stream up. */
#include "transcribe.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf whole = {0};
    AUTO_BUF struct buf pieces = {0};
    int whole_result = transcribe((const char *)data, size, size, &whole);
    int pieces_result = transcribe((const char *)data, size, 1 + size % 7, &pieces);
    assert(whole_result == pieces_result && whole.length == pieces.length);
    assert(memcmp(buf_text(&whole), buf_text(&pieces), whole.length) == 0);
    return 0;
}
