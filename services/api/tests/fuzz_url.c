#include "core/explain.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *url = xstrndup((const char *)data, size);
    struct attempt attempt;
    struct error err;
    if (explain_parse_url(url, &attempt, &err) < 0 || ip_parse(attempt.host, &(struct ip){0}))
        return 0;
    char again[NAME_SIZE];
    assert(name_canonicalize(attempt.host, strlen(attempt.host), again, &err) == 0);
    assert(strcmp(again, attempt.host) == 0);
    return 0;
}
