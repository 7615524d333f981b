/* The start of every ext4 filesystem that the store makes, by libext2fs. The file must be one hole:
 * since that reads as zeros, inode tables and the journal are valid unwritten, and the time and the
 * space that this takes hardly depend on the size. Calls block. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

#include <ext2fs/ext2fs.h>

#define MKFS_BLOCK_BYTES ((size_t)4096)
#define MKFS_INODE_BYTES 256
#define MKFS_IDENTITY_BYTES 32

struct mkfs {
    uint32_t block_count, inode_count, journal_blocks;
    /* With the features of `seed` (deploy/guest/build-images), under which the agent's resize at
     * boot writes very little. Otherwise it has just two spare superblocks. */
    bool is_to_grow;
    const void *identity; /* MKFS_IDENTITY_BYTES, for its UUID and the seed of its hashes */
    time_t made_unix_s;
};

/* Makes all but the root directory. The same wish gives the same bytes. Borrows `fd`. The caller
 * closes or frees *out, even after a failure. */
int mkfs_start(int fd, const struct mkfs *wish, ext2_filsys *out, struct error *err);

/* Turns a result of the library into one of ours. */
int mkfs_check(errcode_t code, const char *what, struct error *err);
