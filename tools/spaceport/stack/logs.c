#include "logs.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define TAIL_BYTES 4096
#define TAIL_LINES 8

int logs_open_dir(const struct stack *stack, struct error *err)
{
    const char *path = DIR_PATH(stack, "logs");
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? error_errno(err, errno, "open %s", path) : fd;
}

static int open_file(int logs_fd, const char *name, const char *suffix, int flags)
{
    char file[64];
    text_format(file, sizeof(file), "%s.log%s", name, suffix);
    return openat(logs_fd, file, flags | O_CLOEXEC | O_NOFOLLOW, 0600);
}

int logs_open(int logs_fd, const char *name, struct error *err)
{
    int fd = open_file(logs_fd, name, "", O_WRONLY | O_APPEND | O_CREAT);
    return fd < 0 ? error_errno(err, errno, "open %s.log", name) : fd;
}

off_t logs_size(int logs_fd, const char *name)
{
    AUTO_CLOSE int fd = open_file(logs_fd, name, "", O_PATH);
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 ? status.st_size : 0;
}

int logs_rotate(int logs_fd, const char *name, struct error *err)
{
    off_t size = logs_size(logs_fd, name);
    if (size < LOG_MAX_BYTES)
        return 0;
    AUTO_CLOSE int log = open_file(logs_fd, name, "", O_RDWR);
    if (log < 0)
        return error_errno(err, errno, "rotate %s.log", name);

    /* Copying up to the moving end leaves only an instant in which a line can be lost. If the disk
     * is full the copy fails, and emptying the log matters all the more. */
    AUTO_CLOSE int older = open_file(logs_fd, name, ".1", O_WRONLY | O_CREAT | O_TRUNC);
    off_t offset = MAX(size - 2 * LOG_MAX_BYTES, 0);
    while (older >= 0 && offset < size + LOG_MAX_BYTES && sendfile(older, log, &offset, MIB(1)) > 0)
        continue;
    return ftruncate(log, 0) < 0 ? error_errno(err, errno, "rotate %s.log", name) : 0;
}

void logs_tail(int logs_fd, const char *name, off_t offset, struct buf *out)
{
    AUTO_CLOSE int fd = open_file(logs_fd, name, "", O_RDONLY);
    off_t size = logs_size(logs_fd, name);
    char text[TAIL_BYTES + 1] = "";
    if (fd < 0 ||
        pread(fd, text, TAIL_BYTES, MAX(size < offset ? 0 : offset, size - TAIL_BYTES)) < 0)
        return;

    char *lines[TAIL_LINES];
    size_t count = 0;
    char *rest = text;
    for (char *line; (line = strsep(&rest, "\n"));)
        if (*line)
            lines[count++ % TAIL_LINES] = line;
    for (size_t i = count > TAIL_LINES ? count - TAIL_LINES : 0; i < count; i++) {
        text_sanitize(lines[i % TAIL_LINES]);
        buf_printf(out, "    %s\n", lines[i % TAIL_LINES]);
    }
}
