/* Where a reply ends must not depend on how it arrives, and the guest must get just one. */
#include "proxy/tests/rewrite.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2 || size > REPLY_HEAD_MAX / 2)
        return 0;
    struct reply_terms terms = {.is_head = data[0] & 1,
                                .is_old = (data[0] & 6) == 2,
                                .wants_websocket = data[0] & 4,
                                .keep_alive = data[0] & 8};
    const char *text = (const char *)data + 1;
    AUTO_BUF struct buf whole = {0}, pieces = {0}, again = {0};
    ssize_t used = rewrite_reply(text, size - 1, size, terms, &whole);
    assert(used == rewrite_reply(text, size - 1, 1 + data[0] / 16, terms, &pieces));
    if (used > 0)
        assert(rewrite_reply(whole.data, whole.length, whole.length, terms, &again) ==
               (ssize_t)whole.length);
    return 0;
}
