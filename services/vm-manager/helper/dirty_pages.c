/* The VMM maps a memory file privately, so the pages that the guest has written are those
 * that are no longer the file's: anonymous or swapped, as /proc/PID/pagemap tells. */
#include "helper/dirty_pages.h"

#include "base/fs.h"
#include "base/text.h"
#include "helper/cgroup.h"
#include "helper/jail.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGE_BYTES 4096
#define BATCH_PAGES 512
/* Each run becomes an extent, and costs the write and every later reflink more than these do. */
#define GAP_PAGES 8
#define PAGE_PRESENT (1ULL << 63)
#define PAGE_SWAPPED (1ULL << 62)
#define PAGE_OF_FILE (1ULL << 61)

struct copy {
    int pagemap_fd, mem_fd, file_fd;
    uint64_t file_size;
    char *file_map;       /* never touched, only asked what is cached; NULL in a full capture */
    char *buffer, *saved; /* for a batch each */
};

struct batch {
    uint64_t address, offset;
    size_t count;
    bool dirty[BATCH_PAGES];
};

static bool is_dirty(uint64_t entry)
{
    return entry & (PAGE_PRESENT | PAGE_SWAPPED) && !(entry & PAGE_OF_FILE);
}

/* Moves *first to the next marked page, and returns the length of the run from there, which spans
 * gaps of up to gap_pages. Zero if there is none. */
static size_t next_run(const bool *marks, size_t count, size_t gap_pages, size_t *first)
{
    while (*first < count && !marks[*first])
        (*first)++;
    size_t end = *first;
    for (size_t page = *first; page < count && page <= end + gap_pages; page++)
        if (marks[page])
            end = page + 1;
    return end - *first;
}

static bool read_pages(int fd, uint64_t position, size_t first, size_t count, char *buffer)
{
    size_t skip = first * PAGE_BYTES, length = count * PAGE_BYTES;
    errno = EIO;
    return pread(fd, buffer + skip, length, (off_t)(position + skip)) == (ssize_t)length;
}

/* A page stays dirty in the VMM after it has been saved. Writing it again would cost time, and
 * blocks that snapshots could share. Reading it from the disk to compare would cost more. */
static void skip_saved_pages(const struct copy *copy, struct batch *batch)
{
    unsigned char cached[BATCH_PAGES];
    if (!copy->file_map ||
        mincore(copy->file_map + batch->offset, batch->count * PAGE_BYTES, cached) < 0)
        return;
    bool known[BATCH_PAGES];
    for (size_t page = 0; page < batch->count; page++)
        known[page] = batch->dirty[page] && cached[page] & 1;

    for (size_t first = 0, count; (count = next_run(known, batch->count, 0, &first)) > 0;
         first += count) {
        if (!read_pages(copy->file_fd, batch->offset, first, count, copy->saved))
            return;
        for (size_t page = first; page < first + count; page++)
            batch->dirty[page] = memcmp(copy->buffer + page * PAGE_BYTES,
                                        copy->saved + page * PAGE_BYTES, PAGE_BYTES) != 0;
    }
}

static int copy_batch(const struct copy *copy, struct batch *batch, struct error *err)
{
    uint64_t entries[BATCH_PAGES];
    size_t size = batch->count * sizeof(entries[0]);
    errno = EIO;
    if (pread(copy->pagemap_fd, entries, size,
              (off_t)(batch->address / PAGE_BYTES * sizeof(entries[0]))) != (ssize_t)size)
        return error_errno(err, errno, "read the VMM's page map");
    bool any = false;
    for (size_t page = 0; page < batch->count; page++)
        any |= batch->dirty[page] = is_dirty(entries[page]);
    if (!any)
        return 0;

    /* With fewer pages marked, each run that is written lies within one that was read. */
    size_t first, count;
    for (first = 0; (count = next_run(batch->dirty, batch->count, GAP_PAGES, &first)) > 0;
         first += count)
        if (!read_pages(copy->mem_fd, batch->address, first, count, copy->buffer))
            return error_errno(err, errno, "read the guest's memory");
    skip_saved_pages(copy, batch);
    for (first = 0; (count = next_run(batch->dirty, batch->count, GAP_PAGES, &first)) > 0;
         first += count) {
        size_t skip = first * PAGE_BYTES;
        if (lseek(copy->file_fd, (off_t)(batch->offset + skip), SEEK_SET) < 0)
            return error_errno(err, errno, "seek in the memory file");
        if (fs_write_all(copy->file_fd, copy->buffer + skip, count * PAGE_BYTES, err) < 0)
            return error_wrap(err, "save the guest's memory");
    }
    /* The disk works on this batch during the next, so the seal has little left to wait for. */
    sync_file_range(copy->file_fd, (off_t)batch->offset, (off_t)(batch->count * PAGE_BYTES),
                    SYNC_FILE_RANGE_WRITE);
    return 0;
}

/* A line of /proc/PID/maps: "start-end rw-p offset device inode path". */
static int copy_mapping(const struct copy *copy, char *line, struct error *err)
{
    const char *name = strrchr(line, '/');
    if (!name || !(text_after(name, "/mapped-memory") || text_after(name, "/memory")))
        return 0;
    uint64_t start = strtoull(line, &line, 16);
    uint64_t length = strtoull(line + 1, &line, 16) - start;
    uint64_t offset = strtoull(line + strlen(" rw-p "), NULL, 16);
    if (offset > copy->file_size || length > copy->file_size - offset)
        return error_set(err, ERR_PROTOCOL, "the VMM maps more than the guest's memory");

    int result = 0;
    for (uint64_t done = 0; done < length && result == 0;
         done += (uint64_t)BATCH_PAGES * PAGE_BYTES) {
        struct batch batch = {.address = start + done,
                              .offset = offset + done,
                              .count = MIN(BATCH_PAGES, (length - done) / PAGE_BYTES)};
        result = copy_batch(copy, &batch, err);
    }
    return result;
}

int dirty_pages_save(const struct helper_vm *vm, bool full, struct error *err)
{
    AUTO_CLOSE int proc_fd = cgroup_open_proc_dir(vm->id, err);
    AUTO_CLOSE int file_fd =
        proc_fd < 0 ? proc_fd : jail_open(vm, "root/memory", O_RDWR | O_NONBLOCK, err);
    if (file_fd < 0)
        return file_fd;
    struct stat file;
    if (fstat(file_fd, &file) < 0 || !S_ISREG(file.st_mode) || file.st_uid != jail_uid(vm))
        return error_set(err, ERR_FORBIDDEN, "the memory file is not the VM's own");

    AUTO_CLOSE int pagemap_fd = openat(proc_fd, "pagemap", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int mem_fd = openat(proc_fd, "mem", O_RDONLY | O_CLOEXEC);
    if (pagemap_fd < 0 || mem_fd < 0)
        return error_errno(err, errno, "open the VMM's memory");
    AUTO_FREE char *buffer = xmalloc((size_t)BATCH_PAGES * PAGE_BYTES);
    AUTO_FREE char *saved = xmalloc((size_t)BATCH_PAGES * PAGE_BYTES);
    struct copy copy = {pagemap_fd, mem_fd, file_fd, file.st_size, NULL, buffer, saved};
    void *map = full ? MAP_FAILED : mmap(NULL, file.st_size, PROT_READ, MAP_SHARED, file_fd, 0);
    copy.file_map = map == MAP_FAILED ? NULL : map;
    posix_fadvise(file_fd, 0, 0, POSIX_FADV_RANDOM);

    AUTO_BUF struct buf maps = {0};
    int result = fs_read(proc_fd, "maps", MIB(16), &maps, err);
    for (char *rest = maps.data; rest && result == 0;)
        result = copy_mapping(&copy, strsep(&rest, "\n"), err);
    if (copy.file_map)
        munmap(copy.file_map, file.st_size);
    return result;
}
