#include "base/rfc3339.h"

#include <time.h>

#define US_PER_S 1000000

bool rfc3339_parse(const char *text, int64_t *ret_unix_us)
{
    struct tm fields = {0}, zone = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &fields);
    if (!rest)
        return false;
    int64_t fraction_us = 0;
    if (*rest == '.')
        for (int64_t unit = US_PER_S / 10; *++rest >= '0' && *rest <= '9'; unit /= 10)
            fraction_us += (*rest - '0') * unit;
    rest = strptime(rest, "%z", &zone);
    if (!rest || *rest)
        return false;
    *ret_unix_us = (timegm(&fields) - zone.tm_gmtoff) * US_PER_S + fraction_us;
    return true;
}
