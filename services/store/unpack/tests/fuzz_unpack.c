/* Any archive gives a disk, or is refused as the user's fault. */
#include "rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct order order = {
        .max_bytes = MIB(4), .max_entries = 2000, .room_bytes = MIB(64)};
    struct report report;
    struct error err;
    int result = unpack_archive(data, size, order, &report, &err);
    assert(result == 0 || result == ERR_INVALID || result == ERR_TOO_LARGE ||
           result == ERR_UNSUPPORTED);
    return 0;
}
