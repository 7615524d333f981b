/* Where the filesystem allows it a draft has no name at all, so that nothing is left of it however
 * the upload, or the guest, ends. */
#include "files/draft.h"

#include "base/text.h"
#include "files/path.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define SPOOL_DIR "/tmp"
#define WRITE_FLAGS (O_WRONLY | O_NONBLOCK | O_NOCTTY | O_NOFOLLOW | O_CLOEXEC)
#define COPY_BYTES KIB(64)

void draft_name(char out[DRAFT_NAME_SIZE])
{
    uint64_t number = 0;
    UNUSED ssize_t got = getrandom(&number, sizeof(number), GRND_INSECURE);
    text_format(out, DRAFT_NAME_SIZE, ".spaceport-%016" PRIx64, number);
}

void draft_times(const Guest__FileEntry *entry, struct timespec out[2])
{
    out[0] = out[1] = (struct timespec){.tv_nsec = UTIME_OMIT};
    if (entry->modified)
        out[1] = (struct timespec){entry->modified->seconds, entry->modified->nanoseconds};
}

static int fail(const struct draft *draft, int errnum, struct error *err)
{
    return path_error(err, errnum, "write", draft->entry->path);
}

static void drop_file(struct draft *draft)
{
    close_fd(&draft->fd);
    if (*draft->temporary)
        unlinkat(draft->dir_fd, draft->temporary, 0);
    *draft->temporary = '\0';
}

static bool open_beside(struct draft *draft)
{
    mode_t mode = draft->sets_mode ? 0600 : 0666;
    draft->fd = openat(draft->dir_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (draft->fd < 0 && errno == EOPNOTSUPP) {
        draft_name(draft->temporary);
        draft->fd = openat(draft->dir_fd, draft->temporary, WRITE_FLAGS | O_CREAT | O_EXCL, mode);
    }
    return draft->fd >= 0;
}

static int open_replacement(struct draft *draft, const struct statx *old, struct error *err)
{
    if (faccessat(draft->dir_fd, draft->name, W_OK, AT_EACCESS) < 0)
        return fail(draft, errno, err);
    if (!(old->stx_attributes & STATX_ATTR_MOUNT_ROOT)) {
        if (!draft->sets_mode)
            draft->mode = old->stx_mode & ALLPERMS;
        draft->sets_mode = true;
        if (open_beside(draft) && fchown(draft->fd, old->stx_uid, old->stx_gid) == 0)
            return 0;
        if (errno == ENOSPC || errno == EDQUOT)
            return fail(draft, errno, err);
        drop_file(draft);
        draft->sets_mode = !draft->entry->default_mode;
    }

    /* It is mounted, another user's, or in a directory that takes no new file. */
    draft->copy_to_fd = openat(draft->dir_fd, draft->name, WRITE_FLAGS);
    if (draft->copy_to_fd < 0)
        return fail(draft, errno, err);
    /* A setting of the kernel's can then be written while the disk is full. */
    uint64_t size = draft->entry->size_bytes;
    draft->fd = size > 0 && size <= COPY_BYTES
                    ? memfd_create("upload", MFD_CLOEXEC)
                    : open(SPOOL_DIR, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return draft->fd < 0 ? path_error(err, errno, "hold the upload in", SPOOL_DIR) : 0;
}

static int open_in_place(struct draft *draft, struct error *err)
{
    const Guest__FileEntry *entry = draft->entry;
    bool appends = entry->placement == GUEST__FILE_PLACEMENT__FILE_PLACEMENT_APPEND;
    draft->fd =
        openat(draft->dir_fd, draft->name, WRITE_FLAGS | O_CREAT | (appends ? O_APPEND : 0), 0666);
    if (draft->fd < 0 || (!appends && lseek(draft->fd, (off_t)entry->offset, SEEK_SET) < 0))
        return fail(draft, errno, err);
    if (appends)
        draft->append_start = lseek(draft->fd, 0, SEEK_END);
    return 0;
}

/* Spares the workload a full disk, and the client a long upload, that must end in failure. */
static int check_room(const struct draft *draft, struct error *err)
{
    struct statvfs disk;
    uint64_t size = draft->entry->size_bytes;
    if (size < MIB(1) || fstatvfs(draft->fd, &disk) < 0 || disk.f_blocks == 0 ||
        size <= (geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * disk.f_frsize)
        return 0;
    return fail(draft, ENOSPC, err);
}

int draft_open(struct draft *draft, int dir_fd, const char *name, const Guest__FileEntry *entry,
               bool inherits, struct error *err)
{
    *draft = (struct draft)DRAFT_INIT;
    draft->entry = entry;
    draft->dir_fd = dir_fd;
    draft->name = name;
    draft->mode = entry->mode & ALLPERMS;
    draft->sets_mode = !entry->default_mode;

    struct statx old;
    bool exists =
        inherits && statx(dir_fd, name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &old) == 0;
    if (inherits && !exists && errno != ENOENT)
        return fail(draft, errno, err);
    if (exists && !S_ISREG(old.stx_mode))
        return error_set(err, ERR_INVALID, "\"%.300s\" is %s", entry->path,
                         S_ISDIR(old.stx_mode) ? "a directory" : "not a regular file");
    if (inherits && entry->placement != GUEST__FILE_PLACEMENT__FILE_PLACEMENT_REPLACE)
        return open_in_place(draft, err);
    if (exists)
        return open_replacement(draft, &old, err) ?: check_room(draft, err);
    return open_beside(draft) ? check_room(draft, err) : fail(draft, errno, err);
}

int draft_write(struct draft *draft, const char *data, size_t length, struct error *err)
{
    for (size_t done = 0; done < length;) {
        ssize_t wrote = write(draft->fd, data + done, length - done);
        if (wrote <= 0)
            return fail(draft, wrote < 0 ? errno : EIO, err);
        done += (size_t)wrote;
        draft->written += (uint64_t)wrote;
    }
    return 0;
}

/* The old bytes are overwritten and not dropped first, and room is claimed ahead: a full disk then
 * leaves them as they are. The kernel's own files take neither that nor a new length. */
static int copy_over(struct draft *draft, struct error *err)
{
    AUTO_CLOSE int spool_fd = take_fd(&draft->fd);
    draft->fd = take_fd(&draft->copy_to_fd);
    off_t size = (off_t)draft->written;
    if (fallocate(draft->fd, FALLOC_FL_KEEP_SIZE, 0, size) < 0 && errno == ENOSPC)
        return fail(draft, errno, err);
    AUTO_FREE char *piece = xmalloc(COPY_BYTES);
    for (draft->written = 0; (off_t)draft->written < size;) {
        ssize_t got = pread(spool_fd, piece, COPY_BYTES, (off_t)draft->written);
        if (got <= 0)
            return fail(draft, got < 0 ? errno : EIO, err);
        if (draft_write(draft, piece, (size_t)got, err) < 0)
            return err->code;
    }
    return ftruncate(draft->fd, size) < 0 && errno != EINVAL ? fail(draft, errno, err) : 0;
}

static int link_as(const struct draft *draft, const char *name)
{
    char self[32];
    text_format(self, sizeof(self), "/proc/self/fd/%d", draft->fd);
    /* The first needs no /proc, but before Linux 6.10 only root may use it. */
    if (linkat(draft->fd, "", draft->dir_fd, name, AT_EMPTY_PATH) == 0)
        return 0;
    return errno == ENOENT ? linkat(AT_FDCWD, self, draft->dir_fd, name, AT_SYMLINK_FOLLOW) : -1;
}

static int publish(struct draft *draft, struct error *err)
{
    if (!*draft->temporary) {
        if (link_as(draft, draft->name) == 0)
            return 0;
        if (errno != EEXIST)
            return fail(draft, errno, err);
        draft_name(draft->temporary);
        if (link_as(draft, draft->temporary) < 0)
            return fail(draft, errno, err);
    }
    if (renameat(draft->dir_fd, draft->temporary, draft->dir_fd, draft->name) < 0)
        return fail(draft, errno == EISDIR ? EEXIST : errno, err);
    *draft->temporary = '\0';
    return 0;
}

int draft_commit(struct draft *draft, struct error *err)
{
    bool is_in_place = draft->copy_to_fd >= 0 ||
                       draft->entry->placement != GUEST__FILE_PLACEMENT__FILE_PLACEMENT_REPLACE;
    if (draft->copy_to_fd >= 0 && copy_over(draft, err) < 0)
        return err->code;
    struct timespec times[2];
    draft_times(draft->entry, times);
    if ((draft->sets_mode && fchmod(draft->fd, draft->mode) < 0) ||
        (draft->entry->modified && futimens(draft->fd, times) < 0))
        return path_error(err, errno, "set the mode or time of", draft->entry->path);
    draft->append_start = -1;
    return is_in_place ? 0 : publish(draft, err);
}

void draft_close(struct draft *draft)
{
    /* Half an append is taken back, unless another writer has appended too. */
    if (draft->append_start >= 0 &&
        lseek(draft->fd, 0, SEEK_END) == draft->append_start + (off_t)draft->written) {
        UNUSED int result = ftruncate(draft->fd, draft->append_start);
    }
    drop_file(draft);
    close_fd(&draft->copy_to_fd);
}
