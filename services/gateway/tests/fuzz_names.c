/* The input is a table's file, after its header. */
#include "dns/names.h"

#include "base/text.h"

#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    struct names *names;
    int fd = memfd_create("names", MFD_CLOEXEC);
    assert(names_open(dup(fd), &names, &err) == 0);
    names_close(names);
    assert(pwrite(fd, data, size, lseek(fd, 0, SEEK_END)) == (ssize_t)size);

    assert(names_open(fd, &names, &err) == 0);
    for (size_t i = 0; i < names_count(names); i++) {
        uint32_t address, again;
        const char *name = names_at(names, i, &address);
        assert(text_equal(names_find(names, address), name));
        assert(names_assign(names, name, &again, &err) == 0 && again == address);
    }
    names_close(names);
    return 0;
}
