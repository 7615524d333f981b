#include "crypto/base64.h"

#include <assert.h>
#include <string.h>

static void check(void (*encode)(struct buf *, const void *, size_t),
                  bool (*decode)(struct buf *, const char *, size_t), const uint8_t *data,
                  size_t size)
{
    AUTO_BUF struct buf text = {0}, decoded = {0};
    if (!decode(&decoded, (const char *)data, size))
        assert(decoded.length == 0);
    buf_clear(&decoded);
    encode(&text, data, size);
    bool ok = decode(&decoded, buf_text(&text), text.length);
    assert(ok && decoded.length == size && memcmp(buf_text(&decoded), data, size) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check(base64_encode, base64_decode, data, size);
    check(base64url_encode, base64url_decode, data, size);
    return 0;
}
