#include "notes.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char vm_id[UUID_SIZE];
    struct error err;
    int result = notes_parse((const char *)data, size, vm_id, &err);
    assert(result == 0 ? uuid_is_valid(vm_id) : result == ERR_INVALID || result == ERR_UNSUPPORTED);
    return 0;
}
