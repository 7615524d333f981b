#include "pool.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "options.h"
#include "process.h"
#include "say.h"

#include <errno.h>
#include <glob.h>
#include <libgen.h>
#include <linux/btrfs.h>
#include <linux/loop.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define DEFAULT_MAX_BYTES ((uint64_t)1 << 40)
#define TOOL_TIMEOUT_MS 120000
#define RELEASE_TIMEOUT_MS 10000
#define DEVICE_NAME_SIZE 32
#define FIRST_CHUNKS_BYTES MIB(16)

static struct statfs nearest_filesystem(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    struct statfs filesystem = {0};
    for (char *at = copy; statfs(at, &filesystem) < 0 && at[1];)
        at = dirname(at);
    return filesystem;
}

uint64_t disk_free_bytes(const char *path)
{
    struct statfs filesystem = nearest_filesystem(path);
    return (uint64_t)filesystem.f_bavail * (uint64_t)filesystem.f_bsize;
}

bool pool_uses_image(const struct stack *stack, uint64_t size_bytes)
{
    if (path_exists(DIR_PATH(stack, "pool.img")))
        return true;
    if (path_exists(DIR_PATH(stack, "pool")))
        return false;
    return size_bytes || nearest_filesystem(stack->dir).f_type != BTRFS_SUPER_MAGIC;
}

int pool_check_size(const struct stack *stack, uint64_t size_bytes, struct error *err)
{
    if (!pool_uses_image(stack, size_bytes)) {
        if (nearest_filesystem(DIR_PATH(stack, "pool")).f_type != BTRFS_SUPER_MAGIC)
            return error_set(err, ERR_PRECONDITION, "%s/pool is not on btrfs", stack->dir);
        if (size_bytes)
            return error_set(err, ERR_INVALID,
                             "--pool-size does not apply: this stack's pool is a directory");
    }
    struct stat image;
    if (size_bytes && stat(DIR_PATH(stack, "pool.img"), &image) == 0 &&
        (uint64_t)image.st_size > size_bytes)
        return error_set(err, ERR_INVALID, "--pool-size cannot shrink the pool, which has %lldM",
                         (long long)image.st_size >> 20);
    return 0;
}

static int run_tool(const char *name, const char *const *args, struct error *err)
{
    AUTO_FREE char *program = program_find(name);
    if (!program)
        return error_set(err, ERR_NOT_FOUND, "%s is not installed", name);
    AUTO_COMMAND struct command command = {0};
    WORDS_ADD(&command.args, program);
    words_add_all(&command.args, args);
    return command_run(&command, NULL, TOOL_TIMEOUT_MS, NULL, err);
}

static int create_image(const struct stack *stack, uint64_t size_bytes, struct error *err)
{
    if (!size_bytes) {
        uint64_t share = disk_free_bytes(stack->dir) / 5 * 4 & ~(uint64_t)(MIB(1) - 1);
        size_bytes = MIN(MAX(share, POOL_MIN_BYTES), DEFAULT_MAX_BYTES);
    }
    const char *draft = DIR_PATH(stack, "pool.img.tmp");
    unlink(draft);
    AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    const char *format[] = {"--quiet",       "--nodiscard", "--metadata=single",
                            "--data=single", draft,         NULL};
    int rc = fd < 0 || ftruncate(fd, (off_t)size_bytes) < 0
                 ? error_errno(err, errno, "make %s", draft)
                 : run_tool("mkfs.btrfs", format, err);
    if (rc < 0) {
        unlink(draft);
        return rc;
    }
    return path_publish(stack->dir, "pool.img.tmp", "pool.img", err);
}

/* Opens the loop device that has the image already, or returns -1. */
static int find_loop(const char *image, char device[DEVICE_NAME_SIZE])
{
    struct stat wanted;
    AUTO(globfree) glob_t bound = {0};
    if (stat(image, &wanted) < 0 || glob("/sys/block/loop*/loop", 0, NULL, &bound) != 0)
        return -1;
    for (size_t i = 0; i < bound.gl_pathc; i++) {
        /* Opening another stack's device would keep it from being released. */
        struct error ignored;
        AUTO_FREE char *attribute = xasprintf("%s/backing_file", bound.gl_pathv[i]);
        AUTO_BUF struct buf backing = {0};
        if (fs_read(AT_FDCWD, attribute, PATH_MAX + 1, &backing, &ignored) < 0 || !backing.length ||
            !text_equal(basename(text_trim(backing.data)), "pool.img"))
            continue;
        if (path_exists(backing.data) && !path_is_same_file(backing.data, image))
            continue;

        text_format(device, DEVICE_NAME_SIZE, "/dev/%s", basename(dirname(bound.gl_pathv[i])));
        AUTO_CLOSE int fd = open(device, O_RDONLY | O_CLOEXEC);
        struct loop_info64 info;
        if (fd >= 0 && ioctl(fd, LOOP_GET_STATUS64, &info) == 0 &&
            info.lo_device == wanted.st_dev && info.lo_inode == wanted.st_ino)
            return take_fd(&fd);
    }
    return -1;
}

/* The device goes when its last user does, so a crash cannot leak it. */
static int attach_loop(const char *image, char device[DEVICE_NAME_SIZE], struct error *err)
{
    AUTO_CLOSE int image_fd = open(image, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (image_fd < 0)
        return error_errno(err, errno, "open %s", image);
    AUTO_CLOSE int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    if (control < 0)
        return error_errno(err, errno, "open /dev/loop-control");

    /* Direct I/O, where the filesystem offers it, keeps pages from being cached twice. */
    struct loop_config config = {.fd = (uint32_t)image_fd,
                                 .block_size = 4096,
                                 .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};
    for (int attempt = 0; attempt < 100; attempt++) {
        int number = ioctl(control, LOOP_CTL_GET_FREE);
        if (number < 0)
            return error_errno(err, errno, "find a free loop device");
        text_format(device, DEVICE_NAME_SIZE, "/dev/loop%d", number);
        AUTO_CLOSE int fd = open(device, O_RDWR | O_CLOEXEC);
        if (fd >= 0 && ioctl(fd, LOOP_CONFIGURE, &config) == 0)
            return take_fd(&fd);
        /* Someone else may have taken it first, or its node may not be there yet. */
        if (errno != EBUSY && errno != ENXIO && errno != ENOENT)
            break;
        sleep_ms(10);
    }
    return error_errno(err, errno, "attach %s to %s", image, device);
}

static int mount_image(const char *image, const char *target, struct error *err)
{
    /* Another mount namespace may hold the last mount still. Two devices on one image would ruin
     * it; two mounts of one device are a single filesystem. */
    char device[DEVICE_NAME_SIZE];
    AUTO_CLOSE int loop = find_loop(image, device);
    if (loop >= 0)
        ioctl(loop, LOOP_SET_CAPACITY);
    else if ((loop = attach_loop(image, device, err)) < 0)
        return loop;
    if (mount(device, target, "btrfs", MS_NOATIME | MS_NOSUID, "discard=async") < 0)
        return error_errno(err, errno, "mount %s (dmesg may say more)", image);
    return 0;
}

static int fill_device(const char *target, struct error *err)
{
    struct btrfs_ioctl_vol_args size = {.name = "max"};
    AUTO_CLOSE int fd = open(target, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || ioctl(fd, BTRFS_IOC_RESIZE, &size) < 0)
        return error_errno(err, errno, "grow the pool");
    return 0;
}

/* mkfs gives the metadata a chunk of 8 MiB, and btrfs adds one only when that is full. If data has
 * taken all the space by then, even a delete fails. Moving the first chunk replaces it with one of
 * the usual size. Once that is done, or if there is no room for it, this has no effect. */
static void widen_metadata(const char *target)
{
    struct btrfs_ioctl_balance_args first_chunk = {
        .flags = BTRFS_BALANCE_METADATA,
        .meta = {.flags = BTRFS_BALANCE_ARGS_VRANGE, .vend = FIRST_CHUNKS_BYTES}};
    AUTO_CLOSE int fd = open(target, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        ioctl(fd, BTRFS_IOC_BALANCE_V2, &first_chunk);
}

int pool_mount(const struct stack *stack, uint64_t size_bytes, bool is_copy, struct error *err)
{
    const char *target = RUN_PATH(stack, "pool");
    if (path_make_dir(target, 0, 0711, err) < 0)
        return error_failure(err->code);
    if (!pool_uses_image(stack, size_bytes)) {
        const char *source = DIR_PATH(stack, "pool");
        if (path_make_dir(source, 0, 0711, err) < 0)
            return error_failure(err->code);
        if (mount(source, target, NULL, MS_BIND, NULL) < 0 ||
            mount(NULL, target, NULL, MS_REMOUNT | MS_BIND | MS_NOATIME | MS_NOSUID, NULL) < 0)
            return error_errno(err, errno, "mount %s", source);
        return 0;
    }

    const char *image = DIR_PATH(stack, "pool.img");
    bool is_new = !path_exists(image);
    if (is_new && create_image(stack, size_bytes, err) < 0)
        return error_wrap(err, "create the pool");
    /* Before Linux 6.7, btrfs takes two devices with one UUID for the same filesystem. */
    if (!is_new && is_copy && run_tool("btrfstune", (const char *[]){"-m", image, NULL}, err) < 0)
        say("warning: the pool keeps the UUID of its original: %s", err->message);
    bool resizes = !is_new && size_bytes;
    if (resizes && truncate(image, (off_t)size_bytes) < 0)
        return error_errno(err, errno, "grow %s", image);
    if (mount_image(image, target, err) < 0 || (resizes && fill_device(target, err) < 0))
        return error_failure(err->code);
    widen_metadata(target);
    return path_make_dir(target, 0, 0711, err);
}

bool pool_await_release(const struct stack *stack)
{
    for (int64_t deadline = deadline_in(RELEASE_TIMEOUT_MS); clock_ms() < deadline; sleep_ms(20)) {
        char device[DEVICE_NAME_SIZE];
        AUTO_CLOSE int loop = find_loop(DIR_PATH(stack, "pool.img"), device);
        if (loop < 0)
            return true;
    }
    return false;
}
