/* The rules, a NUL, and a path. */
#include "base/mem.h"
#include "verbs/build_ignore.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    size_t used = MIN(strlen(text) + 1, size);
    AUTO_FREE char *path = xstrndup((const char *)data + used, size - used);
    AUTO(ignore_free) struct ignore ignore = {0};
    struct error err;
    if (ignore_parse(text, &ignore, &err) == 0)
        ignore_covers(&ignore, path);
    return 0;
}
