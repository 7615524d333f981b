/* The digest of a disk, which names the releases that are made of it. It depends on the bytes
 * alone, not on which zeros are holes, and takes no time for holes.
 *
 * It is the SHA-256 over each 64 KiB block that is not all zeros, led by its offset, and then over
 * the size. Numbers have 8 bytes, least significant first. This never changes. */
#pragma once

#include "base/id.h"
#include "task.h"

/* Blocks. */
int digest_disk(int fd, struct task *task, char out[DIGEST_SIZE], uint64_t *ret_size_bytes,
                struct error *err);
