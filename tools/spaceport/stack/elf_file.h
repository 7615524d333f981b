/* Telling statically linked programs from the others. */
#pragma once

#include <stdbool.h>

/* Whether the file is a 64-bit ELF program that names a dynamic loader. */
bool elf_needs_loader(int fd);
