#include "skeleton.h"

#include "boot.h"

#include "base/fs.h"
#include "base/text.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define DIRECTORIES_MAX 1000
#define DEPTH_MAX 32
#define OPEN_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

static int copy_below(int from_fd, int to_fd, int depth, int *count, struct error *err)
{
    AUTO(fs_names_free) struct fs_names list = {0};
    struct stat parent, info;
    if (fstat(from_fd, &parent) < 0)
        return error_errno(err, errno, "read /run");
    if (fs_list(from_fd, ".", &list, err) < 0)
        return err->code;
    for (size_t i = 0; i < list.count; i++) {
        const char *name = list.names[i];
        AUTO_CLOSE int from = openat(from_fd, name, OPEN_FLAGS);
        if (from < 0 || fstat(from, &info) < 0 || info.st_dev != parent.st_dev ||
            (depth == 0 && text_equal(name, text_after(AGENT_DIR, "/run/"))))
            continue;
        if (++*count > DIRECTORIES_MAX || depth == DEPTH_MAX)
            return error_set(err, ERR_TOO_LARGE, "/run has over %d directories, or %d levels",
                             DIRECTORIES_MAX, DEPTH_MAX);
        unlinkat(to_fd, name, 0);
        mkdirat(to_fd, name, 0700);
        AUTO_CLOSE int to = openat(to_fd, name, OPEN_FLAGS);
        if (to < 0 || fchown(to, info.st_uid, info.st_gid) < 0 ||
            fchmod(to, info.st_mode & 07777) < 0)
            return error_errno(err, errno, "make %s in /run", name);
        if (copy_below(from, to, depth + 1, count, err) < 0)
            return err->code;
    }
    return 0;
}

int skeleton_copy(int from_fd, int to_fd, struct error *err)
{
    int count = 0;
    return copy_below(from_fd, to_fd, 0, &count, err);
}
