#include "http/tests/response.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *method = size % 5 == 0 ? "HEAD" : "GET";
    AUTO_BUF struct buf whole = {0}, pieces = {0};
    int from_whole = transcribe_response(method, (const char *)data, size, size, &whole);
    int from_pieces = transcribe_response(method, (const char *)data, size, 1 + size % 7, &pieces);
    assert(from_whole == from_pieces && whole.length == pieces.length);
    assert(memcmp(buf_text(&whole), buf_text(&pieces), whole.length) == 0);
    return 0;
}
