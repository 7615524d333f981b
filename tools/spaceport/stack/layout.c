#include "layout.h"

#include "base/fs.h"
#include "base/text.h"
#include "settings/settings.h"
#include "state.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *path_join(char out[PATH_MAX], const char *base, const char *format, ...)
{
    char name[NAME_MAX + 1];
    va_list args;
    va_start(args, format);
    int length = vsnprintf(name, sizeof(name), format, args);
    va_end(args);
    bool fits = text_format(out, PATH_MAX, "%s/%s", base, name);
    assert(fits && (size_t)length < sizeof(name));
    return out;
}

bool path_exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

bool path_is_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

int path_make_dir(const char *path, uint32_t owner, unsigned mode, struct error *err)
{
    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return error_errno(err, errno, "make %s", path);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fchown(fd, owner, owner) < 0 || fchmod(fd, mode) < 0)
        return error_errno(err, errno, "give %s to user %" PRIu32, path, owner);
    return 0;
}

int path_publish(const char *dir, const char *from, const char *to, struct error *err)
{
    AUTO_CLOSE int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || renameat(fd, from, fd, to) < 0 || fsync(fd) < 0)
        return error_errno(err, errno, "rename %s/%s", dir, from);
    return 0;
}

/* Like realpath(), but the last components need not exist. */
static int resolve(const char *path, char out[STACK_DIR_MAX_BYTES], struct error *err)
{
    if (!*path)
        return error_set(err, ERR_INVALID, "the stack's directory is an empty string");
    char current[PATH_MAX];
    if (!realpath(*path == '/' ? "/" : ".", current))
        return error_errno(err, errno, "find the current directory");

    AUTO_FREE char *copy = xstrdup(path);
    char *rest = copy;
    for (const char *name; (name = strsep(&rest, "/"));) {
        if (!*name || text_equal(name, "."))
            continue;
        char next[STACK_DIR_MAX_BYTES];
        if (!text_format(next, sizeof(next), "%s/%s", current[1] ? current : "", name))
            return error_set(err, ERR_TOO_LARGE, "the directory's path is over %d bytes long",
                             STACK_DIR_MAX_BYTES - 1);
        if (realpath(next, current))
            continue;
        if (errno != ENOENT || text_equal(name, ".."))
            return error_errno(err, errno, "%s", next);
        text_copy(current, sizeof(current), next);
    }
    if (!text_copy(out, STACK_DIR_MAX_BYTES, current))
        return error_set(err, ERR_TOO_LARGE, "the directory's path is too long");
    return 0;
}

/* FNV-1a, folded to 48 bits. */
static uint64_t hash_path(const char *path)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *path; path++)
        hash = (hash ^ (unsigned char)*path) * UINT64_C(0x100000001b3);
    return (hash ^ (hash >> 48)) & ((UINT64_C(1) << 48) - 1);
}

static void set_id(struct stack *stack, const char *id)
{
    text_copy(stack->id, sizeof(stack->id), id);
    text_format(stack->run_dir, sizeof(stack->run_dir), RUN_ROOT "/%s", id);
    text_format(stack->vm_cgroup, sizeof(stack->vm_cgroup), "spaceport-%s", id);
    text_format(stack->unit_cgroup, sizeof(stack->unit_cgroup), "spaceport-%s-services", id);
}

int stack_locate(const char *dir, struct stack *ret, struct error *err)
{
    *ret = (struct stack){0};
    if (resolve(dir ?: settings.dir, ret->dir, err) < 0)
        return error_failure(err->code);
    char id[STACK_ID_LENGTH + 1];
    text_format(id, sizeof(id), "%012" PRIx64, hash_path(ret->dir));
    set_id(ret, id);

    int rc = config_load(ret, err);
    if (rc < 0)
        return rc == ERR_NOT_FOUND ? 0 : rc;

    /* A directory that was renamed while its stack was up keeps that id until it goes down. */
    char mounted[PATH_MAX];
    path_join(mounted, RUN_ROOT, "%s/data/postgres", ret->config.id);
    if (path_is_same_file(mounted, DIR_PATH(ret, "postgres")))
        set_id(ret, ret->config.id);
    return 0;
}
