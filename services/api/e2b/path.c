#include "e2b/path.h"

#include "base/text.h"
#include "e2b/ids.h"

#include <assert.h>
#include <event2/http.h>
#include <string.h>

const char *e2b_path_of(const char *target)
{
    const char *authority = *target == '/' ? NULL : strstr(target, "://");
    return authority ? authority + 3 + strcspn(authority + 3, "/?") : target;
}

bool e2b_path_matches(const char *pattern, const char *path)
{
    while (*pattern) {
        if (text_equal(pattern, "/*"))
            return strchr("/?", *path) != NULL;
        if (*pattern != '{') {
            if (*pattern++ != *path++)
                return false;
            continue;
        }
        size_t length = strcspn(path, "/?");
        if (length == 0)
            return false;
        path += length;
        pattern += strcspn(pattern, "/");
    }
    return *path == '\0' || *path == '?';
}

char *e2b_unescape(const char *text, size_t length, bool plus_is_space)
{
    AUTO_FREE char *escaped = xstrndup(text, length);
    size_t size = 0;
    AUTO_FREE char *plain = evhttp_uridecode(escaped, plus_is_space, &size);
    return plain && strlen(plain) == size && text_is_utf8(plain, size) ? take(&plain) : NULL;
}

int e2b_path_capture(const char *pattern, const char *path,
                     char out[E2B_SEGMENTS_MAX][E2B_SEGMENT_SIZE], struct error *err)
{
    for (size_t count = 0; *pattern == '/' && *path == '/';) {
        size_t name_length = strcspn(++pattern, "/"), length = strcspn(++path, "/?");
        if (*pattern == '{') {
            assert(count < E2B_SEGMENTS_MAX);
            AUTO_FREE char *segment = e2b_unescape(path, length, false);
            if (!segment || !text_copy(out[count++], E2B_SEGMENT_SIZE, segment))
                return error_set(err, ERR_INVALID,
                                 "the path's %.*s must be UTF-8 of under %d bytes",
                                 (int)name_length, pattern, E2B_SEGMENT_SIZE);
        }
        pattern += name_length;
        path += length;
    }
    return 0;
}

bool e2b_host_parse(const char *host, int *port, char uuid[UUID_SIZE])
{
    char label[64];
    size_t length = strcspn(host, ".");
    if (!host[length] || length >= sizeof(label))
        return false;
    text_format(label, sizeof(label), "%.*s", (int)length, host);
    char *id = label, *digits = strsep(&id, "-");
    uint64_t number;
    if (!id || strlen(id) != E2B_ID_SIZE - 1 || !text_to_u64(digits, UINT16_MAX, &number) ||
        number == 0 || !e2b_id_parse(id, uuid))
        return false;
    *port = (int)number;
    return true;
}
