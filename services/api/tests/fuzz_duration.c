#include "base/mem.h"
#include "dialect/duration.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    int64_t ms;
    if (!duration_parse(text, &ms))
        return 0;
    char *unit;
    double exact = strtod(text, &unit) * 1000;
    exact *= *unit == 's' ? 1 : *unit == 'm' ? 60 : *unit == 'h' ? 3600 : 86400;
    assert(ms > 0 && (double)ms >= exact * (1 - 1e-12) && (double)ms <= exact * (1 + 1e-12) + 1);
    return 0;
}
