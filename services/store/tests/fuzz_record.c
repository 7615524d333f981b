#include "record.h"

#include "store.pb-c.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_MESSAGE Store__Snapshot *snapshot = NULL;
    struct error err;
    int result =
        record_parse((const char *)data, size, &store__snapshot__descriptor, &snapshot, &err);
    assert((result == 0) == (snapshot != NULL));
    return 0;
}
