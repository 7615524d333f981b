#include "rundir.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "owners.h"
#include "say.h"
#include "units.h"

#include <errno.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define BUSY_TIMEOUT_MS 2000

static int bind_data(const struct stack *stack, const char *name, uint32_t owner, unsigned mode,
                     struct error *err)
{
    const char *source = DIR_PATH(stack, "%s", name);
    const char *target = RUN_PATH(stack, "data/%s", name);
    if (path_is_same_file(source, target))
        return 0;
    if (path_make_dir(source, owner, mode, err) < 0 || path_make_dir(target, 0, 0700, err) < 0)
        return error_failure(err->code);
    if (mount(source, target, NULL, MS_BIND, NULL) < 0)
        return error_errno(err, errno, "mount %s", source);
    return 0;
}

int rundir_create(const struct stack *stack, struct error *err)
{
    if (fs_make_dirs(AT_FDCWD, stack->run_dir, 0755, err) < 0)
        return error_failure(err->code);
    /* A filesystem of its own goes in one step, without a walk that could stray into the data. */
    if (mount("spaceport", stack->run_dir, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC,
              "mode=0755,size=128m") < 0)
        return error_errno(err, errno, "mount a tmpfs on %s", stack->run_dir);
    if (symlink(stack->dir, RUN_PATH(stack, "dir")) < 0)
        return error_errno(err, errno, "link %s/dir", stack->run_dir);
    return rundir_furnish(stack, err);
}

/* It is set-group-id, so that the socket gets its group. */
static int make_broker_gateway_dir(const struct stack *stack, struct error *err)
{
    const char *path = RUN_PATH(stack, "broker-gateway");
    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return error_errno(err, errno, "make %s", path);
    if (chown(path, unit_user(stack, UNIT_BROKER),
              stack->config.uid_base + OWNERS_BROKER_GATEWAY_OFFSET) < 0 ||
        chmod(path, S_ISGID | 0750) < 0)
        return error_errno(err, errno, "give %s to the broker", path);
    return 0;
}

int rundir_furnish(const struct stack *stack, struct error *err)
{
    for (enum unit_id unit = 0; unit < UNIT_COUNT; unit++)
        if (path_make_dir(RUN_PATH(stack, "%s", units[unit].name), unit_user(stack, unit), 0750,
                          err) < 0)
            return error_failure(err->code);
    if (make_broker_gateway_dir(stack, err) < 0 ||
        path_make_dir(RUN_PATH(stack, "data"), 0, 0711, err) < 0 ||
        bind_data(stack, "postgres", 0, 0711, err) < 0 ||
        bind_data(stack, "vm-manager", unit_user(stack, UNIT_VM_MANAGER), 0700, err) < 0 ||
        bind_data(stack, "objects", unit_user(stack, UNIT_STORE), 0700, err) < 0)
        return error_failure(err->code);
    return 0;
}

int rundir_mark_complete(const struct stack *stack, struct error *err)
{
    return fs_replace(AT_FDCWD, RUN_PATH(stack, "complete"), "", 0, 0644, FS_CACHED, err);
}

bool rundir_is_usable(const struct stack *stack)
{
    return path_exists(RUN_PATH(stack, "complete")) && !path_exists(RUN_PATH(stack, "stopping")) &&
           path_is_same_file(RUN_PATH(stack, "data/postgres"), DIR_PATH(stack, "postgres"));
}

bool rundir_has_moved(const struct stack *stack)
{
    /* A directory that was deleted has no links left. */
    const char *mounted = RUN_PATH(stack, "data/postgres");
    struct stat status;
    return path_exists(RUN_PATH(stack, "complete")) && stat(mounted, &status) == 0 &&
           status.st_nlink > 0 && !path_is_same_file(mounted, DIR_PATH(stack, "postgres"));
}

/* In the order in which they were mounted. */
static int list_mounts(const char *top, struct words *out, struct error *err)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return error_errno(err, errno, "read /proc/self/mounts");
    for (const struct mntent *entry; (entry = getmntent(table));) {
        const char *rest = text_after(entry->mnt_dir, top);
        if (rest && (!*rest || *rest == '/'))
            WORDS_ADD(out, entry->mnt_dir);
    }
    endmntent(table);
    return 0;
}

/* A plain unmount waits for the data to reach the disk, which a lazy one may not. */
static void unmount(const char *path, int64_t deadline)
{
    while (umount2(path, UMOUNT_NOFOLLOW) < 0 && errno == EBUSY) {
        if (clock_ms() > deadline) {
            say("warning: another program is using %s; it is released when that lets go", path);
            umount2(path, UMOUNT_NOFOLLOW | MNT_DETACH);
            return;
        }
        sleep_ms(20);
    }
}

int rundir_destroy(const struct stack *stack, struct error *err)
{
    char top[PATH_MAX];
    if (!realpath(stack->run_dir, top))
        return errno == ENOENT ? 0 : error_errno(err, errno, "%s", stack->run_dir);

    /* The table can skip lines while other mounts come and go, so it is read until it is clean. */
    int64_t deadline = deadline_in(BUSY_TIMEOUT_MS);
    for (int attempt = 0; attempt < 10; attempt++) {
        AUTO(words_free) struct words mounts = {0};
        if (list_mounts(top, &mounts, err) < 0)
            return error_failure(err->code);
        for (size_t i = mounts.count; i > 0; i--)
            unmount(mounts.items[i - 1], deadline);
        if (rmdir(top) == 0 || errno == ENOENT)
            return 0;
    }
    return error_errno(err, errno, "remove %s", top);
}
