/* New, empty filesystems. Nothing here reads one that a guest has written. */
#pragma once

#include "base/error.h"

/* Makes ext4 in a file that is one hole of that size. Anyone may write to its root. Blocks. */
int ext4_format(int fd, uint64_t size_bytes, struct error *err);
