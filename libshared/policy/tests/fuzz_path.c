/* A normal path is a fixed point, and holds nothing that a server could resolve or split again. */
#include "base/text.h"
#include "policy/path.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const hazards[] = {"//",  "/./", "/../", "/.;", "/..;",
                                          "%2E", "%2F", "%5C",  "%25", "%00"};
    struct error err;
    AUTO_BUF struct buf path = {0}, again = {0}, prefix = {0};
    bool is_prefix = path_normalize_prefix((const char *)data, size, &prefix, &err) == 0;
    if (path_normalize((const char *)data, size, &path, &err) < 0) {
        assert(!is_prefix && path.length == 0);
        return 0;
    }
    assert(!is_prefix || text_equal(prefix.data, path.data));
    assert(path.data[0] == '/' && strlen(path.data) == path.length);
    assert(text_is_made_of(path.data, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-._~!$&'()*+,;=:@/%",
                           3 * size + 1));
    int result = path_normalize(path.data, path.length, &again, &err);
    assert(result == 0 && text_equal(path.data, again.data));

    if (path.data[path.length - 1] != '/')
        buf_puts(&path, "/");
    for (size_t i = 0; i < ARRAY_LEN(hazards); i++)
        assert(!strcasestr(path.data, hazards[i]));
    return 0;
}
