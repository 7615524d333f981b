#include "durable/pages.h"

#include "crypto/sha256.h"

#include <errno.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define EXTENTS_AT_ONCE 1024

int pages_read(int fd, uint32_t page, uint32_t pages, char *out, struct error *err)
{
    size_t length = pages * PAGE_BYTES;
    for (size_t done = 0; done < length;) {
        ssize_t got = pread(fd, out + done, length - done, (off_t)(page * PAGE_BYTES + done));
        if (got < 0)
            return error_errno(err, errno, "read a snapshot's file");
        if (got == 0) {
            memset(out + done, 0, length - done);
            break;
        }
        done += (size_t)got;
    }
    return 0;
}

int pages_write(int fd, uint32_t page, uint32_t pages, const char *data, struct error *err)
{
    size_t length = pages * PAGE_BYTES;
    for (size_t done = 0; done < length;) {
        ssize_t wrote = pwrite(fd, data + done, length - done, (off_t)(page * PAGE_BYTES + done));
        if (wrote < 0)
            return error_errno(err, errno, "write a snapshot's file");
        done += (size_t)wrote;
    }
    return 0;
}

int pages_clone(int from_fd, int to_fd, uint32_t page, uint32_t pages, struct error *err)
{
    struct file_clone_range range = {.src_fd = from_fd,
                                     .src_offset = page * PAGE_BYTES,
                                     .src_length = pages * PAGE_BYTES,
                                     .dest_offset = page * PAGE_BYTES};
    /* To the kernel, a length of 0 means all the rest. */
    if (pages > 0 && ioctl(to_fd, FICLONERANGE, &range) < 0)
        return error_errno(err, errno, "reflink part of a snapshot's file");
    return 0;
}

int pages_gather(int fd, const struct layout *layout, const struct chunk *chunk, char *out,
                 char digest[DIGEST_SIZE], struct error *err)
{
    memset(out, 0, chunk->pages * PAGE_BYTES);
    for (uint32_t i = chunk->first_run; i != NONE; i = layout->runs[i].next) {
        const struct run *run = &layout->runs[i];
        if (pages_read(fd, run->page, run->pages, out + run->chunk_page * PAGE_BYTES, err) < 0)
            return err->code;
    }
    sha256_hex(out, chunk->pages * PAGE_BYTES, digest);
    return 0;
}

struct extents {
    int fd;
    bool ended;
    uint32_t index;
    struct fiemap *batch;
};

struct extents *extents_new(int fd)
{
    struct extents *extents = xcalloc(1, sizeof(*extents));
    extents->fd = fd;
    extents->batch =
        xcalloc(1, sizeof(struct fiemap) + EXTENTS_AT_ONCE * sizeof(struct fiemap_extent));
    return extents;
}

void extents_free(struct extents **extents)
{
    if (*extents)
        free((*extents)->batch);
    free(take(extents));
}

static uint32_t end_of(const struct fiemap_extent *extent)
{
    return pages_for(extent->fe_logical + extent->fe_length);
}

/* Gives the first extent that ends after the page, or NULL. */
static int find(struct extents *extents, uint32_t page, const struct fiemap_extent **ret,
                struct error *err)
{
    struct fiemap *batch = extents->batch;
    for (*ret = NULL; !extents->ended; extents->index++) {
        if (extents->index >= batch->fm_mapped_extents) {
            *batch = (struct fiemap){.fm_start = page * PAGE_BYTES,
                                     .fm_length = FILE_MAX_BYTES,
                                     .fm_flags = FIEMAP_FLAG_SYNC,
                                     .fm_extent_count = EXTENTS_AT_ONCE};
            if (ioctl(extents->fd, FS_IOC_FIEMAP, batch) < 0)
                return error_errno(err, errno, "map a snapshot's file");
            extents->index = 0;
            extents->ended = batch->fm_mapped_extents == 0 ||
                             end_of(&batch->fm_extents[batch->fm_mapped_extents - 1]) <= page;
        }
        if (!extents->ended && end_of(&batch->fm_extents[extents->index]) > page) {
            *ret = &batch->fm_extents[extents->index];
            break;
        }
    }
    return 0;
}

int extents_seek(struct extents *extents, uint32_t *page, struct error *err)
{
    const struct fiemap_extent *extent;
    if (find(extents, *page, &extent, err) < 0)
        return err->code;
    *page = extent ? MAX(*page, (uint32_t)(extent->fe_logical / PAGE_BYTES)) : NONE;
    return 0;
}

int extents_locate(struct extents *extents, uint32_t page, uint32_t pages, uint64_t *addresses,
                   struct error *err)
{
    /* With any other flag, as for a compressed or inline extent, the address is not the page's. */
    const uint32_t plain = FIEMAP_EXTENT_LAST | FIEMAP_EXTENT_SHARED | FIEMAP_EXTENT_MERGED;
    for (uint32_t i = 0; i < pages; i++) {
        const struct fiemap_extent *extent;
        if (find(extents, page + i, &extent, err) < 0)
            return err->code;
        if (!extent || extent->fe_logical / PAGE_BYTES > page + i)
            addresses[i] = ADDRESS_HOLE;
        else if ((extent->fe_flags & ~plain) || extent->fe_physical == 0)
            addresses[i] = ADDRESS_UNKNOWN;
        else
            addresses[i] = extent->fe_physical + (page + i) * PAGE_BYTES - extent->fe_logical;
    }
    return 0;
}
