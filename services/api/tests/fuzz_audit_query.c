#include "base/mem.h"
#include "dialect/instant.h"
#include "native/tenancy_body.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    assert(!instant_is_valid(text) || (strlen(text) >= 20 && strlen(text) <= 35));

    AUTO_FREE char *target = xasprintf("/?%s", text);
    AUTO(url_free) struct url url = {0};
    struct audit_filter filter;
    struct error err;
    if (url_parse(target, &url, &err) == 0 && query_audit_filter(&url, &filter, &err) == 0)
        assert(!filter.sandbox_id || uuid_is_valid(filter.sandbox_id));
    return 0;
}
