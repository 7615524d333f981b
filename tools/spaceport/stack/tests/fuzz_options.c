/* The input is a command line, one word on each line. */
#include "options.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup(size ? (const char *)data : "", size);
    char *argv[16] = {"up"};
    int argc = 1;
    for (char *rest = text; rest && argc < (int)ARRAY_LEN(argv);)
        argv[argc++] = strsep(&rest, "\n");

    struct error err;
    struct options options;
    if (options_parse(argc, argv, size % 2 ? ~0U : ~(unsigned)OPTION_BACKUP, &options, &err) < 0) {
        assert(err.code == ERR_INVALID && err.message[0]);
        return 0;
    }
    assert(!options.dir || *options.dir);
    assert(options.timeout_s <= TIMEOUT_MAX_S);
    assert(!options.pool_bytes ||
           (options.pool_bytes >= POOL_MIN_BYTES && options.pool_bytes <= POOL_MAX_BYTES));
    return 0;
}
