#include "files.h"

#include "base/fs.h"

#include <errno.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* The unit of copying, and so the shortest hole. */
#define CHUNK_BYTES MIB(1)

int files_open_dir(int dir_fd, const char *path, struct error *err)
{
    return fs_open_beneath(dir_fd, path, O_RDONLY | O_DIRECTORY, 0, err);
}

int files_make_dir(int dir_fd, const char *path, struct error *err)
{
    if (mkdirat(dir_fd, path, 0700) < 0 || fchmodat(dir_fd, path, 0700, 0) < 0)
        return error_errno(err, errno, "make directory %s", path);
    return files_open_dir(dir_fd, path, err);
}

int files_create(int dir_fd, const char *path, mode_t mode, struct error *err)
{
    AUTO_CLOSE int fd = fs_open_beneath(dir_fd, path, O_WRONLY | O_CREAT | O_EXCL, mode, err);
    if (fd < 0)
        return fd;
    if (fchmod(fd, mode) < 0)
        return error_errno(err, errno, "set the mode of %s", path);
    return take_fd(&fd);
}

int files_resize(int fd, uint64_t size_bytes, struct error *err)
{
    if (ftruncate(fd, (off_t)size_bytes) < 0)
        return error_errno(err, errno, "extend a file");
    return 0;
}

int files_clone_fd(int from_fd, int to_dir_fd, const char *to, mode_t mode, struct error *err)
{
    AUTO_CLOSE int fd = files_create(to_dir_fd, to, mode, err);
    if (fd < 0)
        return fd;
    if (ioctl(fd, FICLONE, from_fd) < 0)
        return error_errno(err, errno, "reflink %s", to);
    return take_fd(&fd);
}

int files_clone(int from_dir_fd, const char *from, int to_dir_fd, const char *to, mode_t mode,
                struct error *err)
{
    AUTO_CLOSE int from_fd = fs_open_beneath(from_dir_fd, from, O_RDONLY, 0, err);
    return from_fd < 0 ? from_fd : files_clone_fd(from_fd, to_dir_fd, to, mode, err);
}

/* Reads without faulting in holes, which would fill the page cache with zeros. */
static int read_chunk(int fd, char *chunk, off_t start, size_t length, struct error *err)
{
    memset(chunk, 0, length);
    off_t end = start + (off_t)length;
    for (off_t offset = start; offset < end;) {
        off_t data = lseek(fd, offset, SEEK_DATA);
        if (data < 0 && errno != ENXIO)
            return error_errno(err, errno, "seek");
        if (data < 0 || data >= end)
            break;
        ssize_t got = pread(fd, chunk + (data - start), (size_t)(end - data), data);
        if (got < 0)
            return error_errno(err, errno, "read");
        if (got == 0)
            break;
        offset = data + got;
    }
    return 0;
}

static bool is_zero(const char *data, size_t length)
{
    return data[0] == 0 && memcmp(data, data + 1, length - 1) == 0;
}

int files_append(int from_fd, int to_fd, struct sha256 *hash, struct error *err)
{
    struct stat from, to;
    if (fstat(from_fd, &from) < 0 || fstat(to_fd, &to) < 0)
        return error_errno(err, errno, "examine a file");

    AUTO_FREE char *chunk = xmalloc(CHUNK_BYTES);
    for (off_t offset = 0; offset < from.st_size; offset += CHUNK_BYTES) {
        size_t length = MIN(CHUNK_BYTES, (size_t)(from.st_size - offset));
        if (read_chunk(from_fd, chunk, offset, length, err) < 0)
            return err->code;
        if (hash)
            sha256_update(hash, chunk, length);
        if (is_zero(chunk, length))
            continue;
        if (lseek(to_fd, to.st_size + offset, SEEK_SET) < 0)
            return error_errno(err, errno, "seek");
        if (fs_write_all(to_fd, chunk, length, err) < 0)
            return err->code;
    }
    return files_resize(to_fd, (uint64_t)(to.st_size + from.st_size), err);
}
