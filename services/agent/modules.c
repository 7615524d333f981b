#include "modules.h"

#include "base/fs.h"

#include <errno.h>
#include <fnmatch.h>
#include <linux/module.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Headers older than Linux 5.17 lack it. */
#ifndef MODULE_INIT_COMPRESSED_FILE
#define MODULE_INIT_COMPRESSED_FILE 4
#endif

char *modules_find(char *index, const char *name)
{
    /* In module names the two are the same; the index has underscores. */
    AUTO_FREE char *wanted = xstrdup(name);
    for (char *dash = wanted; (dash = strchr(dash, '-'));)
        *dash = '_';

    for (char *line; (line = strsep(&index, "\n"));) {
        const char *pattern = strsep(&line, " ");
        if (line && fnmatch(pattern, wanted, 0) == 0)
            return line;
    }
    return NULL;
}

static int load_file(int dir_fd, const char *file, struct error *err)
{
    int flags = strstr(file, ".ko.xz") ? MODULE_INIT_COMPRESSED_FILE : 0;
    AUTO_CLOSE int fd = openat(dir_fd, file, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || (syscall(SYS_finit_module, fd, "", flags) < 0 && errno != EEXIST))
        return error_errno(err, errno, "load the kernel module %s", file);
    return 0;
}

static int load(const char *directory, const char *name, bool then_delete, struct error *err)
{
    AUTO_CLOSE int dir_fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return error_errno(err, errno, "open %s", directory);
    AUTO_BUF struct buf index = {0};
    if (fs_read(dir_fd, "index", MIB(1), &index, err) < 0)
        return error_wrap(err, "list the kernel's modules");

    char *files = modules_find(index.data, name);
    if (!files)
        return error_set(err, ERR_NOT_FOUND, "no kernel module for %s", name);
    for (const char *file; (file = strsep(&files, " "));) {
        if (load_file(dir_fd, file, err) < 0)
            return err->code;
        if (then_delete)
            unlinkat(dir_fd, file, 0);
    }
    return 0;
}

int modules_load_for_boot(const char *directory, struct error *err)
{
    return load(directory, "boot", true, err);
}

int modules_load(const char *directory, const char *name, struct error *err)
{
    return load(directory, name, false, err);
}
