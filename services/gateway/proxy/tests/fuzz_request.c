/* What is sent on must be one request, no more and no less, that would be sent on unchanged. */
#include "proxy/sniff.h"
#include "proxy/tests/rewrite.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf once = {0}, twice = {0};
    /* Rewriting can add a few bytes and fields, which must not cross a limit here. */
    if (size > HTTP_HEAD_MAX / 2 || rewrite_request((const char *)data, size, &once) == 0)
        return 0;
    assert(sniff((const char *)data, size) == SPEECH_HTTP1);
    size_t lines = 0;
    for (size_t i = 0; i < once.length; i++)
        lines += once.data[i] == '\n';
    if (lines >= HTTP_HEADERS_MAX)
        return 0;
    assert(rewrite_request(once.data, once.length, &twice) == once.length);
    assert(once.length == twice.length);
    assert(memcmp(buf_text(&once), buf_text(&twice), once.length) == 0);
    return 0;
}
