/* Writes a tree as an ext4 filesystem, by libext2fs. */
#pragma once

#include "unpack/tree.h"
#include "unpack/work.h"

/* Makes the empty file the smallest filesystem of whole block groups that holds the tree. The same
 * tree and digest give the same bytes. A tree can be written once. */
int ext4_write(struct work *work, struct tree *tree, const char *digest, int disk_fd,
               uint64_t *ret_file_count, struct error *err);
