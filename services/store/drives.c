/* Beside each drive lies its lineage, as the text of a symlink (lineage.h). */
#include "drives.h"

#include "ext4.h"
#include "files.h"
#include "lineage.h"
#include "snapshots.h"
#include "vms.h"

#include "base/fs.h"
#include "base/message.h"
#include "guest/drives.h"

#include <errno.h>
#include <limits.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

static int open_drive(int vm_fd, uint32_t drive, int flags, struct error *err)
{
    if (drive >= DRIVE_COUNT)
        return error_set(err, ERR_INVALID, "a VM has %d drives", DRIVE_COUNT);
    return fs_open_beneath(vm_fd, vm_drives[drive], flags, 0, err);
}

static bool has_size(int fd, uint32_t size_mib)
{
    struct stat status;
    return fstat(fd, &status) == 0 && (size_t)status.st_size == MIB(size_mib);
}

static char *read_lineage(int vm_fd, uint32_t drive)
{
    AUTO_FREE char *name = xasprintf("%s.lineage", vm_drives[drive]);
    char text[PATH_MAX];
    ssize_t length = readlinkat(vm_fd, name, text, sizeof(text));
    return xstrndup(text, (size_t)MAX(length, 0));
}

static void descend_from(const struct pool *pool, int vm_fd, uint32_t drive,
                         const Store__Snapshot *snapshot)
{
    AUTO_FREE char *name = xasprintf("%s.lineage", vm_drives[drive]);
    AUTO_FREE char *text = lineage_extend(pool, snapshot->snapshot_id, snapshot->lineage);
    unlinkat(vm_fd, name, 0);
    /* Without it, an upload only has more to read. */
    UNUSED int result = symlinkat(text, vm_fd, name);
}

static int copy_snapshot(const struct pool *pool, const Store__FillDriveRequest *request, int vm_fd,
                         int drive_fd, struct error *err)
{
    const char *id = request->snapshot_id;
    AUTO_MESSAGE Store__Snapshot *source = NULL;
    AUTO_CLOSE int dir_fd = snapshots_open(pool, id, err);
    if (dir_fd < 0 || snapshots_describe(dir_fd, id, &source, err) < 0)
        return error_failure(err->code);
    AUTO_CLOSE int fd = fs_open_beneath(dir_fd, vm_files[VM_DISK], O_RDONLY, 0, err);
    if (fd < 0)
        return fd;
    if (!has_size(fd, request->size_mib))
        return error_set(err, ERR_INVALID, "snapshot %s is not of %u MiB", id, request->size_mib);
    if (ioctl(drive_fd, FICLONE, fd) < 0)
        return error_errno(err, errno, "reflink snapshot %s", id);
    descend_from(pool, vm_fd, request->drive, source);
    return 0;
}

int drives_fill(const struct pool *pool, const Store__FillDriveRequest *request, struct error *err)
{
    if (request->size_mib < VOLUME_MIN_MIB || request->size_mib > VOLUME_MAX_MIB)
        return error_set(err, ERR_INVALID, "a volume has %d to %d MiB", VOLUME_MIN_MIB,
                         VOLUME_MAX_MIB);
    AUTO_CLOSE int vm_fd = vms_open(pool, request->vm_id, err);
    AUTO_CLOSE int fd = vm_fd < 0 ? vm_fd : open_drive(vm_fd, request->drive, O_RDWR, err);
    if (fd < 0 || (!has_size(fd, 0) && files_resize(fd, 0, err) < 0))
        return error_failure(err->code);
    if (request->snapshot_id[0])
        return copy_snapshot(pool, request, vm_fd, fd, err);
    return files_resize(fd, MIB(request->size_mib), err)
               ?: ext4_format(fd, MIB(request->size_mib), err);
}

int drives_seal(const struct pool *pool, const Store__SealDriveRequest *request,
                Store__Snapshot **ret, struct error *err)
{
    int result = snapshots_get(pool, request->snapshot_id, ret, err);
    if (result != ERR_NOT_FOUND)
        return result;
    AUTO_CLOSE int vm_fd = vms_open(pool, request->vm_id, err);
    AUTO_CLOSE int fd = vm_fd < 0 ? vm_fd : open_drive(vm_fd, request->drive, O_RDONLY, err);
    if (fd < 0)
        return fd;
    /* After a power cut a drive may be empty again, and that must not replace its volume. */
    if (!has_size(fd, request->size_mib))
        return error_set(err, ERR_NOT_FOUND, "drive %u of VM %s has lost its volume",
                         request->drive, request->vm_id);

    Common__Shape shape = COMMON__SHAPE__INIT;
    shape.disk_mib = request->size_mib;
    Store__SnapshotInfo info = STORE__SNAPSHOT_INFO__INIT;
    info.shape = &shape;
    info.disk_only = true;
    AUTO_FREE char *lineage = read_lineage(vm_fd, request->drive);
    result = snapshots_make(pool, request->snapshot_id, vm_fd, &vm_drives[request->drive], &info,
                            lineage, ret, err);
    if (result == 0)
        descend_from(pool, vm_fd, request->drive, *ret);
    return result;
}
