#include "modules.h"

#include "base/mem.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *index = xstrndup((const char *)data, size);
    const char *files = modules_find(index, "fs-a");
    assert(!files || !strchr(files, '\n'));
    return 0;
}
