#include "core/password.h"

#include "base/mem.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    struct password_scheme scheme;
    if (password_parse_scheme(text, &scheme)) {
        assert(scheme.salt_offset + scheme.salt_length <= strlen(text));
        assert(text[scheme.salt_offset - 1] == '$');
        assert(!memchr(text + scheme.salt_offset, '$', scheme.salt_length));
    }
    return 0;
}
