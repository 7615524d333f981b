#include "base/text.h"
#include "dialect/cursor.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    free(cursor_decode("sandboxes", text));

    AUTO_FREE char *cursor = cursor_encode("sandboxes", text);
    AUTO_FREE char *position = cursor_decode("sandboxes", cursor);
    bool fits = *text && text_is_utf8(text, strlen(text)) && strlen(cursor) <= CURSOR_MAX;
    assert(fits ? position && text_equal(position, text) : !position);
    return 0;
}
