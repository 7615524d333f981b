#include "upstream.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int status = upstream_parse_reply((const char *)data, size);
    assert(status == 0 || status == ERR_PROTOCOL || (status >= 100 && status <= 599));
    return 0;
}
