#include "elf_file.h"

#include <elf.h>
#include <string.h>
#include <unistd.h>

bool elf_needs_loader(int fd)
{
    Elf64_Ehdr file;
    if (pread(fd, &file, sizeof(file), 0) != sizeof(file) ||
        memcmp(file.e_ident, ELFMAG, SELFMAG) != 0 || file.e_ident[EI_CLASS] != ELFCLASS64 ||
        file.e_phoff > INT32_MAX)
        return false;

    for (size_t i = 0; i < file.e_phnum; i++) {
        Elf64_Phdr segment;
        off_t offset = (off_t)(file.e_phoff + i * sizeof(segment));
        if (pread(fd, &segment, sizeof(segment), offset) != sizeof(segment))
            return false;
        if (segment.p_type == PT_INTERP)
            return true;
    }
    return false;
}
