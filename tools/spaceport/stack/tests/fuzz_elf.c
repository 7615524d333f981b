#include "base/fs.h"
#include "elf_file.h"

#include <assert.h>
#include <elf.h>
#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO_CLOSE int fd = memfd_create("program", MFD_CLOEXEC);
    if (fd >= 0 && fs_write_all(fd, data, size, &err) == 0 && elf_needs_loader(fd))
        assert(size >= sizeof(Elf64_Ehdr) && data[1] == 'E');
    return 0;
}
