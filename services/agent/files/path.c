#include "files/path.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#define SHOWN_MAX_BYTES 300

char *path_absolute(const char *home, const char *path)
{
    return *path == '/' ? xstrdup(path)
                        : xasprintf("%s/%s", text_equal(home, "/") ? "" : home, path);
}

char *path_parent(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    return xstrdup(dirname(copy));
}

char *path_name(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    const char *name = basename(copy);
    return xstrdup(*name == '/' ? "." : name);
}

bool path_is_directory_form(const char *path)
{
    const char *slash = strrchr(path, '/'), *last = slash ? slash + 1 : path;
    return !*last || text_equal(last, ".") || text_equal(last, "..");
}

bool path_stays_below(const char *path)
{
    AUTO_FREE char *padded = xasprintf("/%s/", path);
    return *path && *path != '/' && !strstr(padded, "/../");
}

int path_make_dirs(const char *path, struct error *err)
{
    struct stat info;
    if (stat(path, &info) == 0 && S_ISDIR(info.st_mode))
        return 0;
    AUTO_FREE char *part = xstrdup(path);
    for (char *end = part; *end;) {
        end = strchrnul(end + 1, '/');
        char kept = *end;
        *end = '\0';
        int errnum = mkdir(part, 0777) < 0 ? errno : 0;
        if (errnum != 0 && (stat(part, &info) < 0 || !S_ISDIR(info.st_mode)))
            return path_error(err, errnum, "make the directory", part);
        *end = kept;
    }
    return 0;
}

DIR *directory_open(int dir_fd, const char *name, int flags)
{
    AUTO_CLOSE int fd = openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC | flags);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (dir)
        take_fd(&fd);
    return dir;
}

const char *directory_next(DIR *dir)
{
    for (const struct dirent *entry; errno = 0, (entry = readdir(dir));)
        if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            return entry->d_name;
    return NULL;
}

void directory_close(DIR **dir)
{
    if (*dir)
        closedir(take(dir));
}

void path_fill_error(struct error *err, int errnum, const char *action, const char *path)
{
    size_t cut = MAX(strlen(path), SHOWN_MAX_BYTES) - SHOWN_MAX_BYTES;
    error_fill_errno(err, errnum, "cannot %s \"%s%s\"", action, cut ? "..." : "", path + cut);
    switch (errnum) {
    case ENOENT:
    case ENOTDIR:
        err->code = ERR_NOT_FOUND;
        text_copy(err->reason, sizeof(err->reason), "no_such_path");
        break;
    case EROFS:
        err->code = ERR_FORBIDDEN;
        break;
    case EBUSY:
    case EMLINK:
    case ENOTEMPTY:
    case ETXTBSY:
    case EXDEV:
        err->code = ERR_CONFLICT;
        break;
    case EFBIG:
    case EINVAL:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case ENXIO:
        err->code = ERR_INVALID;
        break;
    default:
        /* Whatever else a filesystem says is the sandbox's trouble, not the platform's. */
        if (err->code != ERR_FORBIDDEN && err->code != ERR_CONFLICT && err->code != ERR_CAPACITY)
            err->code = ERR_PRECONDITION;
    }
}
