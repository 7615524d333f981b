/* Every drive is writable to the guest, since a volume that was saved in use has a journal to
 * replay. A reader's drive is only its own copy: that, not the mount's flag, protects the volume.
 */
#include "volumes.h"

#include "cgroup.h"

#include "base/fs.h"
#include "base/message.h"
#include "base/text.h"
#include "files/files.h"
#include "guest/drives.h"
#include "loop/loop.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#define LOOK_AGAIN_MAX_MS 100
#define EXT4_IOC_CHECKPOINT _IOW('f', 43, uint32_t)
/* <linux/fs.h> has these two, but cannot be included beside <sys/mount.h> with every libc. */
#define FREEZE_FILESYSTEM _IOWR('X', 119, int)
#define THAW_FILESYSTEM _IOWR('X', 120, int)

static struct {
    /* The roots of the writable ones, which no rename or later mount can hide. */
    int root_fds[DRIVE_COUNT];
    size_t root_count;
    bool are_frozen;

    struct group mounter;
    struct error failure; /* its code is 0 unless a mount has failed */
} volumes;

/* The host sees to it, even after a restart, but nothing here would be told. */
static int wait_for_size(int fd, uint32_t size_mib, struct error *err)
{
    for (int64_t looks = 0;; looks++) {
        uint64_t size_bytes;
        if (ioctl(fd, BLKGETSIZE64, &size_bytes) < 0)
            return error_errno(err, errno, "measure its drive");
        if (size_bytes == MIB(size_mib))
            return 0;
        if (coro_sleep(MIN(1 + looks / 8, LOOK_AGAIN_MAX_MS)) < 0)
            return wait_error(err, ERR_CANCELED, "wait for its drive");
    }
}

static int mount_volume(const Guest__VolumeMount *volume, struct error *err)
{
    if (volume->drive >= DRIVE_COUNT || volumes.root_count == DRIVE_COUNT || volume->path[0] != '/')
        return error_set(err, ERR_INVALID, "no such drive, or a relative path");
    char device[16];
    text_format(device, sizeof(device), "/dev/vd%c", 'b' + volume->drive);
    AUTO_CLOSE int device_fd = open(device, O_RDONLY | O_CLOEXEC);
    if (device_fd < 0)
        return error_errno(err, errno, "open %s", device);
    if (wait_for_size(device_fd, volume->size_mib, err) < 0 ||
        fs_make_dirs(AT_FDCWD, volume->path, 0755, err) < 0)
        return err->code;

    if (mount(device, volume->path, "ext4", MS_NOATIME | (volume->read_only ? MS_RDONLY : 0),
              "noinit_itable,no_prefetch_block_bitmaps") < 0)
        return errno == EINVAL || errno == EUCLEAN || errno == EBADMSG
                   ? error_set(err, ERR_INVALID, "its filesystem is damaged")
                   : error_set(err, ERR_INVALID, "%s", strerror(errno));
    /* So that a remount fails, instead of taking writes that would be lost. */
    if (volume->read_only)
        return ioctl(device_fd, BLKROSET, &(int){1}) < 0
                   ? error_errno(err, errno, "lock %s", device)
                   : 0;
    int fd = open(volume->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, errno, "open it");
    volumes.root_fds[volumes.root_count++] = fd;
    return 0;
}

static void mount_all(void *arg)
{
    AUTO_MESSAGE Guest__VolumeMounts *all = arg;
    for (size_t i = 0; i < all->n_mounts; i++) {
        struct error err;
        if (mount_volume(all->mounts[i], &err) < 0) {
            error_fill(&volumes.failure, ERR_PRECONDITION, "volume_mount_failed",
                       "cannot mount the volume at %.256s: %s", all->mounts[i]->path, err.message);
            return;
        }
    }
    if (all->confines_files)
        files_confine(all->mounts[0]->path);
}

void volumes_activate(const Guest__VolumeMounts *mounts)
{
    for (size_t i = 0; volumes.are_frozen && i < volumes.root_count; i++)
        ioctl(volumes.root_fds[i], THAW_FILESYSTEM, 0);
    volumes.are_frozen = false;
    if (mounts && mounts->n_mounts > 0)
        group_spawn(&volumes.mounter, mount_all, message_copy(mounts));
}

int volumes_wait(struct error *err)
{
    if (volumes.mounter.count > 0 && group_wait(&volumes.mounter, NO_DEADLINE) < 0)
        return wait_error(err, ERR_CANCELED, "wait for the volumes");
    if (volumes.failure.code < 0)
        *err = volumes.failure;
    return volumes.failure.code;
}

/* Either way the next mount has no journal to replay, and after a freeze it need not even look. */
int volumes_sync(bool is_last, struct error *err)
{
    /* What can be written is worth having, even if a process runs on. */
    if (cgroup_freeze(err) == ERR_CANCELED)
        return err->code;
    int errnum = 0;
    volumes.are_frozen |= is_last;
    for (size_t i = 0; i < volumes.root_count; i++) {
        if (syncfs(volumes.root_fds[i]) < 0)
            errnum = errno;
        ioctl(volumes.root_fds[i], is_last ? FREEZE_FILESYSTEM : EXT4_IOC_CHECKPOINT,
              &(uint32_t){0});
    }
    return errnum != 0 ? error_errno(err, errnum, "sync the volumes") : 0;
}
