#include "base/mem.h"
#include "verbs/copy_path.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *operand = xstrndup((const char *)data, size);
    AUTO(copy_path_free) struct copy_path path = copy_path_parse(operand);
    assert(*path.name && !strchr(path.name, '/') && strcmp(path.name, "..") != 0);
    return 0;
}
