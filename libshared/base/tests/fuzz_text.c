#include "base/address.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct error err;
    struct address address;
    if (address_parse(text, &address, &err) == 0)
        assert(!address.path[0] != !address.host[0]);
    uint64_t number;
    if (text_to_u64(text, UINT64_MAX, &number))
        assert(number == strtoull(text, NULL, 10));
    assert(!uuid_is_valid(text) || strlen(text) == UUID_SIZE - 1);

    AUTO_BUF struct buf quoted = {0};
    log_quote(&quoted, text);
    assert(text_is_utf8(quoted.data, quoted.length) && !strchr(quoted.data, '\n'));

    char *trimmed = text_trim(text);
    text_sanitize(trimmed);
    assert(text_is_utf8(trimmed, strlen(trimmed)));
    return 0;
}
