#include "owners.h"
#include "state.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup(size ? (const char *)data : "", size);
    struct error err;
    AUTO_JSON json_t *object = NULL;
    if (state_parse(text, &object, &err) < 0)
        return 0;

    /* The id goes into paths that root mounts on, and the token into a header. */
    struct config config;
    if (config_decode(object, &config, &err) == 0)
        assert(config.id[0] && !strpbrk(config.id, "/.*") && owners_is_block(config.uid_base) &&
               config.api_port && config.data_port);
    struct stack_access access;
    if (access_decode(object, &access, &err) == 0)
        assert(access.token[0] && !strpbrk(access.token, "\r\n '"));
    return 0;
}
