#include "native/pattern.h"

#include <assert.h>
#include <string.h>

bool pattern_match(const char *pattern, const char *path, struct captures *ret)
{
    struct captures captures = {0};
    while (*pattern) {
        if (strcmp(pattern, "/*") == 0 && (*path == '\0' || *path == '/')) {
            captures.rest = path;
            path += strlen(path);
            break;
        }
        if (*pattern != '{') {
            if (*pattern++ != *path++)
                return false;
            continue;
        }
        size_t length = strcspn(path, "/:");
        if (length == 0)
            return false;
        assert(captures.count < CAPTURES_MAX);
        captures.items[captures.count++] = (struct capture){pattern, path, length};
        path += length;
        pattern = strchr(pattern, '}') + 1;
    }
    if (*path)
        return false;
    *ret = captures;
    return true;
}
