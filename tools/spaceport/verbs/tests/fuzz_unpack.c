#include "hostile_tar.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int result;
    assert(size < 2 || unpack_is_harmless(data, size, &result));
    return 0;
}
