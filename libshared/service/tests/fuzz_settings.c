#include "service/confine.h"
#include "settings/settings.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"SPACE_LOG_LEVEL",       "SPACE_POOL_DIR",
                                        "SPACE_API_ADDRESS",     "SPACE_WARM_POOL_SIZE",
                                        "SPACE_ALLOW_EMULATION", "SPACE_USER"};
    /* setenv() would keep every value that it has ever been given. */
    static char variable[1024];
    if (size == 0)
        return 0;
    AUTO_FREE char *value = xstrndup((const char *)data + 1, size - 1);
    const char *name = names[data[0] % ARRAY_LEN(names)];
    snprintf(variable, sizeof(variable), "%s=%s", name, value);
    putenv(variable);

    struct error err;
    struct identity identity;
    if (settings_load(FOR_SERVICES, &err) < 0)
        assert(strstr(err.message, name));
    else if (strchr(settings.user, ':') && identity_parse(settings.user, &identity, &err) == 0)
        assert(identity.uid != 0 && identity.group_count > 0 && identity.groups[0] != 0);
    unsetenv(name);
    return 0;
}
