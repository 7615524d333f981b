/* The input as a store's reply, as a locator, and as the operator's list. */
#include "envelope.h"
#include "locator.h"
#include "store_reply.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO_BUF struct buf body = {0};
    buf_append(&body, data, size);
    for (int i = 0; i < 8; i++) {
        AUTO_SECRET struct buf value = {0};
        int result = store_reply_read(i & 1 ? PROVIDER_AWS : PROVIDER_VAULT, i & 2 ? 200 : 400,
                                      &body, i & 4 ? "a" : NULL, &value, &err);
        assert(result == ERR_NOT_FOUND || result == ERR_UNAVAILABLE ||
               value_check(value.data, value.length, &err) == 0);
    }

    const char *text = buf_text(&body);
    if (locator_check(PROVIDER_AWS, text, &err) == 0) {
        char region[REGION_SIZE];
        locator_region(text, region);
        assert(*region && !strpbrk(region, "./:@") && !strpbrk(text, "\"\\"));
    }
    if (locator_check(PROVIDER_VAULT, text, &err) == 0)
        assert(!strpbrk(text, "%?# ") && !strstr(text, "/../"));
    locator_check_list(text, &err);
    locator_is_permitted(text, "org", PROVIDER_VAULT, "a/b");
    locator_may_go_to(text, "org", PROVIDER_VAULT, "a/b", "a.test");
    return 0;
}
