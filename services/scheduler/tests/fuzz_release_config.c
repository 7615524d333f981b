#include "release_config.h"

#include "base/message.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO_FREE char *config = xstrndup((const char *)data, size);
    AUTO_MESSAGE Node__Release *release = NULL;
    int result = release_from_columns("disk", config, &release, &err);
    assert(result == (release ? 0 : ERR_INVALID));
    AUTO_MESSAGE Node__Release *copy = message_copy(release);
    assert(!copy || copy->ready_timeout_s > 0);
    return 0;
}
