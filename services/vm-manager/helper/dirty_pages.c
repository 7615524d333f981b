/* The VMM maps the snapshot's memory privately, so the pages that the guest has written are those
 * that are no longer the file's: anonymous or swapped, as /proc/PID/pagemap tells. */
#include "helper/dirty_pages.h"

#include "base/fs.h"
#include "base/text.h"
#include "helper/cgroup.h"
#include "helper/jail.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGE_BYTES 4096
#define BATCH_PAGES 512
#define PAGE_PRESENT (1ULL << 63)
#define PAGE_SWAPPED (1ULL << 62)
#define PAGE_OF_FILE (1ULL << 61)

struct copy {
    int pagemap_fd, mem_fd, file_fd;
    uint64_t file_size;
    char *buffer; /* for a batch */
};

static bool is_dirty(uint64_t entry)
{
    return entry & (PAGE_PRESENT | PAGE_SWAPPED) && !(entry & PAGE_OF_FILE);
}

static int copy_run(const struct copy *copy, uint64_t address, uint64_t offset, size_t length,
                    struct error *err)
{
    errno = EIO;
    if (pread(copy->mem_fd, copy->buffer, length, (off_t)address) != (ssize_t)length)
        return error_errno(err, errno, "read the guest's memory");
    if (lseek(copy->file_fd, (off_t)offset, SEEK_SET) < 0)
        return error_errno(err, errno, "seek in the memory file");
    return fs_write_all(copy->file_fd, copy->buffer, length, err) < 0
               ? error_wrap(err, "save the guest's memory")
               : 0;
}

static int copy_batch(const struct copy *copy, uint64_t address, uint64_t offset, size_t count,
                      struct error *err)
{
    uint64_t entries[BATCH_PAGES];
    size_t size = count * sizeof(entries[0]);
    errno = EIO;
    if (pread(copy->pagemap_fd, entries, size,
              (off_t)(address / PAGE_BYTES * sizeof(entries[0]))) != (ssize_t)size)
        return error_errno(err, errno, "read the VMM's page map");

    for (size_t first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count && is_dirty(entries[end]);)
            end++;
        size_t skip = first * PAGE_BYTES;
        if (end > first &&
            copy_run(copy, address + skip, offset + skip, (end - first) * PAGE_BYTES, err) < 0)
            return error_failure(err->code);
    }
    return 0;
}

/* A line of /proc/PID/maps: "start-end rw-p offset device inode path". */
static int copy_mapping(const struct copy *copy, char *line, struct error *err)
{
    const char *name = strrchr(line, '/');
    if (!name || !text_after(name, "/mapped-memory"))
        return 0;
    uint64_t start = strtoull(line, &line, 16);
    uint64_t length = strtoull(line + 1, &line, 16) - start;
    uint64_t offset = strtoull(line + strlen(" rw-p "), NULL, 16);
    if (offset > copy->file_size || length > copy->file_size - offset)
        return error_set(err, ERR_PROTOCOL, "the VMM maps more than the guest's memory");

    int result = 0;
    for (uint64_t done = 0; done < length && result == 0;
         done += (uint64_t)BATCH_PAGES * PAGE_BYTES)
        result = copy_batch(copy, start + done, offset + done,
                            MIN(BATCH_PAGES, (length - done) / PAGE_BYTES), err);
    return result;
}

int dirty_pages_save(const struct helper_vm *vm, struct error *err)
{
    AUTO_CLOSE int proc_fd = cgroup_open_proc_dir(vm->id, err);
    AUTO_CLOSE int file_fd =
        proc_fd < 0 ? proc_fd : jail_open(vm, "root/memory", O_WRONLY | O_NONBLOCK, err);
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
    struct copy copy = {pagemap_fd, mem_fd, file_fd, file.st_size, buffer};

    AUTO_BUF struct buf maps = {0};
    int result = fs_read(proc_fd, "maps", MIB(16), &maps, err);
    for (char *rest = maps.data; rest && result == 0;)
        result = copy_mapping(&copy, strsep(&rest, "\n"), err);
    return result;
}
