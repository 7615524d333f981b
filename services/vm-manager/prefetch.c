#include "prefetch.h"

#include "base/mem.h"

#include <fcntl.h>
#include <unistd.h>

/* Little enough in flight that a page which the guest is waiting for does not queue long. */
#define SLICE_BYTES MIB(4)
#define BUDGET_BYTES MIB(192)
/* The guest's kernel is at the bottom of memory, and what it allocated first is at the top. */
#define TOP_BYTES MIB(32)

struct prefetch {
    int fd;
    off_t position, end;
    size_t done_bytes;
};

/* Blocks. Holes are left alone, since reading one fills the cache with zeros. */
static int read_slice(void *arg)
{
    struct prefetch *prefetch = arg;
    off_t data = lseek(prefetch->fd, prefetch->position, SEEK_DATA);
    off_t hole = data < 0 ? -1 : lseek(prefetch->fd, data, SEEK_HOLE);
    if (hole < 0 || data >= prefetch->end)
        return ERR_NOT_FOUND;
    prefetch->position = MIN(MIN(hole, prefetch->end), data + (off_t)SLICE_BYTES);
    prefetch->done_bytes += prefetch->position - data;
    posix_fadvise(prefetch->fd, data, prefetch->position - data, POSIX_FADV_WILLNEED);
    char last;
    return pread(prefetch->fd, &last, 1, prefetch->position - 1) == 1 ? 0 : ERR_NOT_FOUND;
}

static void read_range(struct prefetch *prefetch, off_t start, off_t end)
{
    prefetch->position = start;
    prefetch->end = end;
    while (prefetch->done_bytes < BUDGET_BYTES && !coro_is_canceled() &&
           loop_offload(read_slice, prefetch) == 0)
        continue;
}

static void run(void *arg)
{
    AUTO_FREE struct prefetch *prefetch = arg;
    AUTO_CLOSE int fd = prefetch->fd;
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    off_t size = lseek(fd, 0, SEEK_END);
    off_t top = MAX(size - (off_t)TOP_BYTES, 0);
    read_range(prefetch, top, size);
    read_range(prefetch, 0, top);
}

struct coro *prefetch_start(int fd)
{
    struct prefetch *prefetch = xcalloc(1, sizeof(*prefetch));
    prefetch->fd = fd;
    return coro_start(run, prefetch);
}
