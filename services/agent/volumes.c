/* Every drive is writable to the guest, since a volume that was saved in use has a journal to
 * replay. A reader's drive is only its own copy: that, not the mount's flag, protects the volume.
 */
#include "volumes.h"

#include "cgroup.h"

#include "base/fs.h"
#include "base/text.h"
#include "files/files.h"
#include "guest/drives.h"
#include "loop/loop.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#define GROW_TIMEOUT_MS 10000
#define EXT4_IOC_CHECKPOINT _IOW('f', 43, uint32_t)

/* The roots of the writable ones, which no rename or later mount can hide. */
static int root_fds[DRIVE_COUNT];
static size_t root_count;

/* The kernel learns of the new size by an interrupt, and acts on it a moment later. */
static int wait_for_size(int fd, uint32_t size_mib, struct error *err)
{
    for (int64_t deadline = deadline_in(GROW_TIMEOUT_MS);;) {
        uint64_t size_bytes;
        if (ioctl(fd, BLKGETSIZE64, &size_bytes) < 0)
            return error_errno(err, errno, "measure its drive");
        if (size_bytes == MIB(size_mib))
            return 0;
        int result = clock_ms() < deadline ? coro_sleep(1) : ERR_TIMEOUT;
        if (result < 0)
            return wait_error(err, result, "wait for its drive");
    }
}

static int mount_volume(const Guest__VolumeMount *volume, struct error *err)
{
    if (volume->drive >= DRIVE_COUNT || root_count == DRIVE_COUNT || volume->path[0] != '/')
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
    root_fds[root_count++] = fd;
    return 0;
}

static int mount_all(const Guest__VolumeMounts *call, struct error *err)
{
    for (size_t i = 0; i < call->n_mounts; i++)
        if (mount_volume(call->mounts[i], err) < 0)
            return error_wrap(err, "mount the volume at %.256s", call->mounts[i]->path);
    if (call->confines_files && call->n_mounts > 0)
        files_confine(call->mounts[0]->path);
    return 0;
}

/* Blocks, and returns an errno. The checkpoint leaves the next mount no journal to replay. */
static int sync_all(void)
{
    int errnum = 0;
    for (size_t i = 0; i < root_count; i++) {
        if (syncfs(root_fds[i]) < 0)
            errnum = errno;
        ioctl(root_fds[i], EXT4_IOC_CHECKPOINT, &(uint32_t){0});
    }
    return errnum;
}

int volumes_answer(const Guest__VolumeCall *call, struct error *err)
{
    if (call->verb_case == GUEST__VOLUME_CALL__VERB_MOUNT)
        return mount_all(call->mount, err);
    if (call->verb_case != GUEST__VOLUME_CALL__VERB_SYNC)
        return error_set(err, ERR_UNSUPPORTED, "the sandbox's agent does not know this call");
    /* What can be written is worth having, even if a process runs on. */
    if (cgroup_freeze(err) == ERR_CANCELED)
        return err->code;
    int errnum = sync_all();
    return errnum != 0 ? error_errno(err, errnum, "sync the volumes") : 0;
}
