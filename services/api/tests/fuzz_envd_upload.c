/* However a body is cut into pieces, it is read alike. The first line is its Content-Type. */
#include "pieces.h"

#include <assert.h>
#include <string.h>

static int read_as(const char *type, struct memory_source pieces, struct buf *out)
{
    struct error err;
    return *type ? read_form(type, pieces, out, &err) : read_gzip(pieces, out, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data, *end = memchr(text, '\n', size);
    if (!end)
        return 0;
    AUTO_FREE char *type = xstrndup(text, (size_t)(end - text));
    size_t left = size - (size_t)(end + 1 - text);
    AUTO_BUF struct buf whole = {0}, cut = {0};
    int r = read_as(type, (struct memory_source){end + 1, left, SIZE_MAX}, &whole);
    assert(r == read_as(type, (struct memory_source){end + 1, left, 1 + size % 7}, &cut));
    assert(r < 0 || (whole.length == cut.length &&
                     memcmp(buf_text(&whole), buf_text(&cut), whole.length) == 0));
    return 0;
}
