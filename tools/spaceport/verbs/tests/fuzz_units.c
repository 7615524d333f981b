#include "verbs/units.h"

#include "base/mem.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct error err;

    uint64_t mib;
    if (units_parse_size(text, &mib, &err) == 0)
        assert(mib > 0 && mib <= UINT64_C(1000000) << 20);

    /* The API takes nine digits before the point. */
    char duration[DURATION_SIZE];
    if (units_parse_duration(text, duration, &err) == 0)
        assert(strcspn(duration, ".") <= 9 && strcmp(duration, "0.000s") != 0);

    int number;
    if (units_parse_signal(text, &number, &err) == 0)
        assert(number >= 1 && number <= 64);
    return 0;
}
