#include "base/mem.h"
#include "verbs/port_spec.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    int local, remote;
    struct error err;
    if (port_parse_pair(text, &local, &remote, &err) == 0)
        assert(local >= 0 && local <= UINT16_MAX && remote >= 1 && remote <= UINT16_MAX);
    return 0;
}
