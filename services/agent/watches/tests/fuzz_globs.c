/* The input is a pattern, a NUL and a path. */
#include "watches/globs.h"

#include "base/mem.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size = MIN(size, 256);
    AUTO_FREE char *pattern = xstrndup((const char *)data, size);
    size_t used = MIN(strlen(pattern) + 1, size);
    AUTO_FREE char *path = xasprintf("/%.*s", (int)(size - used), data + used);
    AUTO_FREE char *inside = xasprintf("%s/x", path);
    assert(!globs_match(&pattern, 1, path, path + 1) ||
           globs_match(&pattern, 1, inside, inside + 1));
    return 0;
}
