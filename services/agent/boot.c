#include "boot.h"

#include "modules.h"
#include "skeleton.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"

#include <errno.h>
#include <linux/major.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define ROOT_DEVICE "/dev/vda"
#define NEW_ROOT "/sysroot"
#define INITRAMFS_MODULES "/modules"
#define DEVICE_TIMEOUT_MS 5000
#define EXT4_BLOCK_COUNT_OFFSET (1024 + 4) /* s_blocks_count_lo, in the superblock */
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)

static const struct mount_point {
    const char *type, *path;
    unsigned long flags;
    const char *options;
} mount_points[] = {
    {"proc", "/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL},
    {"sysfs", "/sys", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL},
    {"cgroup2", "/sys/fs/cgroup", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL},
    {"devtmpfs", "/dev", MS_NOSUID, NULL},
    {"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
    {"tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777"},
    {"mqueue", "/dev/mqueue", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL},
    {"tmpfs", "/run", MS_NOSUID | MS_NODEV, "mode=755,size=20%"},
};

static int mount_at(const char *source, const struct mount_point *point, struct error *err)
{
    if (fs_make_dirs(AT_FDCWD, point->path, 0755, err) < 0)
        return err->code;
    if (mount(source, point->path, point->type, point->flags, point->options) < 0)
        return error_errno(err, errno, "mount %s on %s", source, point->path);
    return 0;
}

static int open_root_device(struct error *err)
{
    int64_t deadline = deadline_in(DEVICE_TIMEOUT_MS);
    for (;;) {
        int fd = open(ROOT_DEVICE, O_RDONLY | O_CLOEXEC);
        if (fd >= 0)
            return fd;
        if (errno != ENOENT || clock_ms() > deadline)
            return error_errno(err, errno, "open the root disk " ROOT_DEVICE);
        usleep(2000);
    }
}

static int grow_root(int device_fd, struct error *err)
{
    uint64_t size_bytes;
    struct statfs info;
    AUTO_CLOSE int fd = open(NEW_ROOT, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fstatfs(fd, &info) < 0 || ioctl(device_fd, BLKGETSIZE64, &size_bytes) < 0)
        return error_errno(err, errno, "measure the root disk");

    /* ext4 refuses to resize a filesystem that has had errors, even to the size that it has. */
    uint64_t blocks = size_bytes / (uint64_t)info.f_bsize;
    uint32_t present;
    if (pread(device_fd, &present, sizeof(present), EXT4_BLOCK_COUNT_OFFSET) == sizeof(present) &&
        present == blocks)
        return 0;
    if (ioctl(fd, EXT4_IOC_RESIZE_FS, &blocks) < 0)
        return error_errno(err, errno, "grow the root filesystem to %llu MiB",
                           (unsigned long long)(size_bytes >> 20));
    return 0;
}

static int mount_root(struct error *err)
{
    AUTO_CLOSE int device_fd = open_root_device(err);
    if (device_fd < 0)
        return device_fd;

    /* Zeroing the inode tables would fill a sparse disk for nothing. But with noinit_itable a
     * resize zeroes the new ones at once, so that option has to wait until after it. */
    struct mount_point root = {"ext4", NEW_ROOT, MS_NOATIME,
                               "init_itable=1000,no_prefetch_block_bitmaps"};
    if (mount_at(ROOT_DEVICE, &root, err) < 0 || grow_root(device_fd, err) < 0)
        return err->code;
    root.flags |= MS_REMOUNT;
    root.options = "noinit_itable";
    return mount_at(ROOT_DEVICE, &root, err);
}

/* A disk whose /run cannot be copied must still boot. */
static void fill_run(int disk_run_fd)
{
    struct error err;
    AUTO_CLOSE int fd = open("/run", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (disk_run_fd >= 0 && skeleton_copy(disk_run_fd, fd, &err) < 0)
        log_warn("/run lacks some of the image's directories", LOG_ERROR(&err));
}

static int switch_root(struct error *err)
{
    /* No path will lead to the initramfs, but its modules can be mounted by this descriptor. */
    AUTO_CLOSE int modules_fd = open(INITRAMFS_MODULES, O_PATH | O_CLOEXEC);
    if (modules_fd < 0)
        return error_errno(err, errno, "keep the kernel's modules");

    if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        return error_errno(err, errno, "switch to the root filesystem");
    AUTO_CLOSE int disk_run_fd = open("/run", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; i < ARRAY_LEN(mount_points); i++) {
        if (mount_at(mount_points[i].type, &mount_points[i], err) < 0)
            return err->code;
    }
    fill_run(disk_run_fd);

    if (fs_make_dirs(AT_FDCWD, MODULES_DIR, 0755, err) < 0)
        return err->code;
    AUTO_FREE char *modules = xasprintf("/proc/self/fd/%d", modules_fd);
    if (mount(modules, MODULES_DIR, NULL, MS_BIND, NULL) < 0)
        return error_errno(err, errno, "mount " MODULES_DIR);
    return fs_put(AT_FDCWD, "/proc/sys/kernel/modprobe", "/proc/1/exe", err);
}

/* What udev and tmpfiles would do. Opening one of these devices loads its module. */
static int populate(struct error *err)
{
    static const char *const links[][2] = {
        {"/proc/self/fd", "/dev/fd"},
        {"/proc/self/fd/0", "/dev/stdin"},
        {"/proc/self/fd/1", "/dev/stdout"},
        {"/proc/self/fd/2", "/dev/stderr"},
    };
    static const struct {
        const char *path;
        mode_t mode;
        unsigned minor;
    } misc_devices[] = {
        {"/dev/fuse", 0666, 229},
        {"/dev/net/tun", 0666, 200},
        {"/dev/loop-control", 0600, 237},
    };

    if (mkdir("/dev/net", 0755) < 0 || (mkdir("/run/lock", 01777) < 0 && errno != EEXIST) ||
        chmod("/run/lock", 01777) < 0)
        return error_errno(err, errno, "populate /dev and /run");
    for (size_t i = 0; i < ARRAY_LEN(links); i++) {
        if (symlink(links[i][0], links[i][1]) < 0)
            return error_errno(err, errno, "make %s", links[i][1]);
    }
    for (size_t i = 0; i < ARRAY_LEN(misc_devices); i++) {
        const char *path = misc_devices[i].path;
        mode_t mode = misc_devices[i].mode;
        if (mknod(path, S_IFCHR | mode, makedev(MISC_MAJOR, misc_devices[i].minor)) < 0 &&
            (errno != EEXIST || chmod(path, mode) < 0))
            return error_errno(err, errno, "make %s", path);
    }
    return 0;
}

/* A huge page takes 2 MiB of the host's memory, and of every later snapshot, for one byte written.
 * In a small guest the kernel has turned them off already. */
static int spare_huge_pages(struct error *err)
{
    const char *path = "/sys/kernel/mm/transparent_hugepage/enabled";
    AUTO_BUF struct buf mode = {0};
    if (fs_read(AT_FDCWD, path, KIB(1), &mode, err) < 0 || !strstr(buf_text(&mode), "[always]"))
        return 0;
    return fs_put(AT_FDCWD, path, "madvise", err);
}

int boot_system(struct error *err)
{
    static const struct mount_point early_dev = {"devtmpfs", "/dev", MS_NOSUID, NULL};
    umask(0);
    if (mount_at("devtmpfs", &early_dev, err) < 0 ||
        modules_load_for_boot(INITRAMFS_MODULES, err) < 0 || mount_root(err) < 0 ||
        switch_root(err) < 0 || populate(err) < 0 || spare_huge_pages(err) < 0)
        return err->code;

    /* Commands inherit these, and the agent's standard input. */
    umask(022);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){65536, 524288}) < 0)
        return error_errno(err, errno, "raise the limit on open files");
    /* Open files are charged to the workload's memory. By default one process could use up all that
     * the system may have, and no other could start. */
    if (fs_put(AT_FDCWD, "/proc/sys/fs/file-max", "1000000000", err) < 0)
        return err->code;
    AUTO_CLOSE int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (null_fd < 0 || dup2(null_fd, STDIN_FILENO) < 0)
        return error_errno(err, errno, "open /dev/null");
    return 0;
}

int boot_limit_shared_memory(uint64_t max_bytes, struct error *err)
{
    struct statfs info;
    if (statfs("/dev/shm", &info) == 0 && info.f_blocks * (uint64_t)info.f_bsize <= max_bytes)
        return 0;
    AUTO_FREE char *options = xasprintf("size=%llu", (unsigned long long)max_bytes);
    struct mount_point point = {"tmpfs", "/dev/shm", MS_REMOUNT | MS_NOSUID | MS_NODEV, options};
    return mount_at("tmpfs", &point, err);
}

void boot_sync_root(void)
{
    AUTO_CLOSE int fd = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        syncfs(fd);
}

void boot_sync_all(void)
{
    /* The rest can wait for ever, on a FUSE server that is frozen. */
    boot_sync_root();
    sync();
}

void boot_make_workdir(const char *path)
{
    struct error ignored;
    if (*path)
        fs_make_dirs(AT_FDCWD, path, 0755, &ignored);
}
