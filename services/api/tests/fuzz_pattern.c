#include "native/pattern.h"
#include "native/routes.h"

#include <assert.h>
#include <string.h>

static void check(const char *pattern, const char *path)
{
    struct captures captures;
    if (!pattern_match(pattern, path, &captures))
        return;
    for (size_t i = 0; i < captures.count; i++) {
        const struct capture *capture = &captures.items[i];
        assert(capture->length > 0 && capture->length <= strlen(capture->value));
        assert(!memchr(capture->value, '/', capture->length));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *path = xstrndup((const char *)data, size);
    for (const struct route *route = routes; route->path; route++)
        check(route->path, path);
    for (const struct refusal *refusal = refusals; refusal->path; refusal++)
        check(refusal->path, path);
    return 0;
}
