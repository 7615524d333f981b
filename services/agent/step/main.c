#include "step/action.h"

#include "skeleton.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define DISK STEP_DIR "/disk"

/* The root filesystem with nothing mounted on it, so that no copy enters /proc, /dev or /run. */
static int mount_disk(struct error *err)
{
    if (mkdir(DISK, 0700) < 0 && errno != EEXIST)
        return error_errno(err, errno, "make " DISK);
    if (unshare(CLONE_NEWNS) < 0 || mount("/", DISK, NULL, MS_BIND, NULL) < 0)
        return error_errno(err, errno, "mount " DISK);
    /* No file can be replaced, by any path, while this namespace has a mount on it. */
    static const char *const covered[] = {"/etc/hostname", "/etc/hosts", "/etc/machine-id",
                                          "/etc/resolv.conf"};
    for (size_t i = 0; i < ARRAY_LEN(covered); i++)
        umount2(covered[i], MNT_DETACH);
    return 0;
}

static int keep_run_directories(struct error *err)
{
    AUTO_CLOSE int from = open("/run", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int to = open(DISK "/run", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return to < 0 ? 0 : skeleton_copy(from, to, err);
}

static int carry_out(struct error *err)
{
    json_error_t why;
    AUTO_JSON json_t *action = json_load_file(STEP_ACTION, 0, &why);
    if (!action)
        return error_set(err, ERR_INVALID, "read the action: %s", why.text);
    const json_t *run = json_object_get(action, "run"), *copy = json_object_get(action, "copy"),
                 *pack = json_object_get(action, "pack");
    if (action_make_directories("", json_object_get(action, "directories"), err) < 0)
        return err->code;
    if (run)
        return action_run(run, err) ?: mount_disk(err) ?: keep_run_directories(err);
    if (copy)
        return mount_disk(err) ?: action_copy(DISK, copy, STDIN_FILENO, err);
    return pack ? mount_disk(err) ?: action_pack(DISK, pack, STDOUT_FILENO, err) : 0;
}

int main(void)
{
    struct error err;
    int result = carry_out(&err);
    if (result >= 0)
        return result;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
