#include "verbs/injection.h"

#include "json/json.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup(size ? (const char *)data : "", size);
    AUTO(injection_free) struct injection injection = {0};
    struct error err;
    if (injection_parse(text, &injection, &err) == 0)
        assert(json_get_text(injection.binding, "header_name"));
    return 0;
}
