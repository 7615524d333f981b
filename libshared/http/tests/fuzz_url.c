#include "base/mem.h"
#include "base/text.h"
#include "http/url.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *target = xstrndup((const char *)data, size);
    struct url url;
    struct error err;
    if (url_parse(target, &url, &err) < 0)
        return 0;
    assert(url.path[0] == '/' && text_is_utf8(url.path, strlen(url.path)));
    assert(!strpbrk(url.path, "\r\n") && url.param_count <= URL_PARAMS_MAX);
    for (size_t i = 0; i < url.param_count; i++) {
        const char *value = url_param(&url, url.params[i].key);
        assert(value && text_is_utf8(value, strlen(value)));
    }
    url_free(&url);
    return 0;
}
