#include "format.h"
#include "keys.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    struct backup backup, again;
    if (backup_decode((const char *)data, size, &backup, &err) == 0) {
        AUTO_BUF struct buf first = {0}, second = {0};
        backup_encode(&backup, &first);
        assert(backup_decode(first.data, first.length, &again, &err) == 0);
        backup_encode(&again, &second);
        assert(strcmp(first.data, second.data) == 0);
    }

    AUTO_BUF struct buf listed = {0}, found = {0};
    buf_append(&listed, data, size);
    buf_printf(&found, "%064d  a\n%064d  b\n", 0, 1);
    bool same = size == found.length && memcmp(data, found.data, size) == 0;
    assert((backup_compare_sums(&listed, &found, &err) == 0) == same);

    AUTO_KEYS struct keys keys = {0};
    if (keys_decode(&keys, (const char *)data, size, &err) == 0) {
        keys_file(&keys, KEY_FILE_BROKER);
        assert(strlen(keys_token_secret(&keys) ?: "") <= 64);
    }
    return 0;
}
