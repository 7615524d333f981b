#include "json/json.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf input = {0};
    buf_append(&input, data, size);
    AUTO_JSON json_t *string = json_text(buf_text(&input));
    assert(json_is_string(string));

    struct error err;
    AUTO_JSON json_t *value = NULL, *again = NULL;
    if (json_parse((const char *)data, size, &value, &err) < 0)
        return 0;
    AUTO_BUF struct buf text = {0};
    json_append(&text, value, 0);
    int r = json_parse(text.data, text.length, &again, &err);
    assert(r == 0 && json_equal(value, again));
    return 0;
}
