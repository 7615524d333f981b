#include "verbs/volumes.h"
#include "json/json.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    AUTO_JSON json_t *mount = NULL;
    struct error err;
    if (volume_parse_mount(text, &mount, &err) == 0)
        assert(*json_get_text(mount, "volume_id") && *json_get_text(mount, "mount") == '/');
    return 0;
}
