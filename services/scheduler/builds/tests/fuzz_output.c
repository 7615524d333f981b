#include "output.h"

#include "base/text.h"

#include <assert.h>
#include <string.h>

static void check(const char *line, UNUSED void *arg)
{
    size_t length = strlen(line);
    assert(length <= OUTPUT_LINE_MAX_BYTES + 3 && text_is_utf8(line, length));
    assert(!strpbrk(line, "\x1b\r\n"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct output output = {0};
    output_add(&output, data, size, check, NULL);
    output_end(&output, check, NULL);
    return 0;
}
