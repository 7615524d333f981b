#include "native/lifecycle.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO_JSON json_t *input = NULL, *stored = NULL, *again = NULL;
    if (json_parse((const char *)data, size, &input, &err) < 0 ||
        lifecycle_parse(input, &stored, &err) < 0)
        return 0;
    /* A duration of over 31 years has too many digits, in seconds, to be read back. */
    AUTO_JSON json_t *rendered = lifecycle_render(stored);
    if (lifecycle_parse(rendered, &again, &err) == 0)
        assert(json_equal(stored, again));
    else
        assert(strstr(err.message, "whole seconds"));
    return 0;
}
