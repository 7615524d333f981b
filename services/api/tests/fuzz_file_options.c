#include "base/mem.h"
#include "dialect/file_options.h"
#include "native/file_name.h"

#include <assert.h>
#include <string.h>

static void check_name(const char *name)
{
    AUTO_JSON json_t *object = json_object();
    file_name_set(object, "path", name);
    if (json_object_get(object, "path_base64"))
        json_object_del(object, "path");
    AUTO_FREE char *back = NULL;
    struct error err;
    if (file_name_from_body(object, "path", &back, &err) == 0)
        assert(strcmp(back, name) == 0);
    else
        assert(!*name || strlen(name) > FILE_PATH_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    AUTO_FREE char *range_text = xasprintf("bytes=%s", text), *part = xasprintf("bytes %s", text);
    Guest__FileRead range = GUEST__FILE_READ__INIT;
    if (file_parse_range(range_text, &range))
        assert(range.from_end ||
               (range.length > 0 && range.offset + range.length - 1 <= INT64_MAX));
    uint64_t offset, length;
    if (file_parse_content_range(part, &offset, &length))
        assert(length > 0 && offset + length <= INT64_MAX);
    uint32_t mode;
    if (file_parse_mode(text, &mode))
        assert(mode <= 07777);

    Guest__FileTime time = GUEST__FILE_TIME__INIT, again = GUEST__FILE_TIME__INIT;
    if (file_parse_time(text, &time)) {
        char written[FILE_TIME_SIZE];
        file_format_time(&time, written);
        assert(time.nanoseconds < 1000000000 && file_parse_time(written, &again));
        assert(time.seconds == again.seconds && time.nanoseconds == again.nanoseconds);
    }
    check_name(text);
    return 0;
}
