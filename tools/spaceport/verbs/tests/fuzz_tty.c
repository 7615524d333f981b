/* The input is both a guest's output and a user's keys. */
#include "verbs/escape.h"
#include "verbs/screen.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *bytes = (const char *)data;
    struct screen screen = {0};
    char reset[SCREEN_RESET_MAX_BYTES];
    screen_watch(&screen, bytes, size);
    screen_watch(&screen, reset, screen_reset(&screen, reset));
    assert(screen_reset(&screen, reset) == 0);

    AUTO_BUF struct buf keys = {0};
    escape_filter(&(struct escape){.may_detach = size % 2}, bytes, size, &keys);
    assert(keys.length <= size);
    return 0;
}
