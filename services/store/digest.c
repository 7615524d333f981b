#include "digest.h"

#include "files.h"

#include "base/mem.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#define BLOCK_BYTES ((off_t)KIB(64))

static void add_number(struct sha256 *hash, off_t number)
{
    uint64_t bytes = htole64((uint64_t)number);
    sha256_update(hash, &bytes, sizeof(bytes));
}

static int add_blocks(int fd, off_t from, off_t to, off_t size, struct task *task,
                      struct sha256 *hash, struct error *err)
{
    AUTO_FREE char *block = xmalloc(BLOCK_BYTES);
    for (off_t at = from; at < to; at += BLOCK_BYTES) {
        size_t length = (size_t)MIN(BLOCK_BYTES, size - at);
        if (task_check(task, err) < 0)
            return ERR_CANCELED;
        ssize_t got = pread(fd, block, length, at);
        if (got != (ssize_t)length)
            return error_errno(err, got < 0 ? errno : EIO, "read the disk");
        if (block[0] == 0 && memcmp(block, block + 1, length - 1) == 0)
            continue;
        add_number(hash, at);
        sha256_update(hash, block, length);
    }
    return 0;
}

int digest_disk(int fd, struct task *task, char out[DIGEST_SIZE], uint64_t *ret_size_bytes,
                struct error *err)
{
    off_t size = lseek(fd, 0, SEEK_END);
    if (size < 0)
        return error_errno(err, errno, "measure the disk");
    AUTO(sha256_free_pointer) struct sha256 *hash = sha256_new();
    for (off_t at = 0; at < size;) {
        off_t data = lseek(fd, at, SEEK_DATA);
        if (data < 0 && errno == ENXIO)
            break;
        off_t hole = data < 0 ? -1 : lseek(fd, data, SEEK_HOLE);
        if (hole < 0)
            return error_errno(err, errno, "find the disk's data");
        if (add_blocks(fd, data - data % BLOCK_BYTES, hole, size, task, hash, err) < 0)
            return error_failure(err->code);
        at = (hole + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
    }
    add_number(hash, size);
    sha256_finish(hash, out);
    *ret_size_bytes = (uint64_t)size;
    return 0;
}
