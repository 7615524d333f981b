#include "helper/fence.h"

#include "base/fs.h"
#include "helper/cgroup.h"
#include "settings/settings.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#define WARDEN_PROGRAM "spaceport-warden"
#define WARDEN_CGROUP "warden"
#define FORMAT 1

/* Bytes of the file that stand for locks. */
enum {
    LOCK_STATE,
    LOCK_WARDEN
};

/* A warden may outlive the release that started it, so these fields keep their meaning for good. */
struct state {
    uint32_t format;
    uint32_t may_be_stopped;
    int64_t until_ms;
};

static int lock_byte(int fd, int command, short type, off_t byte)
{
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
    return fcntl(fd, command, &lock) < 0 ? -1 : lock.l_type;
}

static struct state read_state(int fd)
{
    struct state state;
    if (pread(fd, &state, sizeof(state), 0) != sizeof(state))
        state = (struct state){.may_be_stopped = true};
    return state;
}

static int write_state(int fd, struct state state, struct error *err)
{
    state.format = FORMAT;
    if (pwrite(fd, &state, sizeof(state), 0) != sizeof(state))
        return error_errno(err, errno, "record the lease in %s", settings.slot_dir);
    return 0;
}

static int open_file(int flags, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/lease", settings.slot_dir);
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
    return fd < 0 ? error_errno(err, errno, "open %s", path) : fd;
}

static int become_warden(const void *arg, struct error *err)
{
    int lease_fd = *(const int *)arg;
    struct error ignored;
    fs_put(AT_FDCWD, "/proc/self/oom_score_adj", "-1000", &ignored);
    AUTO_CLOSE int null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (null_fd < 0 || dup2(lease_fd, STDIN_FILENO) < 0 || dup2(null_fd, STDOUT_FILENO) < 0 ||
        dup2(null_fd, STDERR_FILENO) < 0 || setsid() < 0 || chdir("/") < 0)
        return error_errno(err, errno, "detach the warden");
    AUTO_FREE char *program = fs_beside_program(WARDEN_PROGRAM);
    AUTO_FREE char *cgroup = xasprintf("SPACE_CGROUP_NAME=%s", settings.cgroup_name);
    execve(program, (char *[]){program, NULL}, (char *[]){cgroup, NULL});
    return error_errno(err, errno, "run %s", program);
}

/* Like a VMM, it is nobody's child. It has its lock from birth, by way of the descriptor. */
static int start_warden(struct error *err)
{
    static const struct cgroup_limits limits = {100, MIB(256), 16};
    AUTO_CLOSE int lease_fd = open_file(0, err);
    if (lease_fd < 0 || cgroup_create(WARDEN_CGROUP, &limits, err) < 0)
        return error_failure(err->code);
    if (lock_byte(lease_fd, F_OFD_SETLK, F_WRLCK, LOCK_WARDEN) < 0)
        return error_errno(err, errno, "prepare the warden");
    return cgroup_spawn(WARDEN_CGROUP, 0, become_warden, &lease_fd, err);
}

/* Nothing may keep this from happening. A file that says too little costs one SIGCONT. */
static void stop_all(int fd, struct state state)
{
    struct error ignored;
    state.may_be_stopped = true;
    write_state(fd, state, &ignored);
    cgroup_signal_vms(SIGSTOP);
}

int fence_extend(int64_t until_ms, int64_t *ret_until_ms, struct error *err)
{
    AUTO_CLOSE int fd =
        fs_make_dirs(AT_FDCWD, settings.slot_dir, 0755, err) ?: open_file(O_CREAT, err);
    if (fd < 0)
        return fd;
    if (lock_byte(fd, F_OFD_SETLKW, F_WRLCK, LOCK_STATE) < 0)
        return error_errno(err, errno, "lock the lease");
    bool is_watched = lock_byte(fd, F_OFD_GETLK, F_WRLCK, LOCK_WARDEN) == F_WRLCK;
    struct state state = read_state(fd);
    state.until_ms = *ret_until_ms = MAX(until_ms, is_watched ? state.until_ms : 0);
    if (state.until_ms <= fence_clock_ms()) {
        stop_all(fd, state);
        return 0;
    }

    state.may_be_stopped |= !is_watched;
    int result = write_state(fd, state, err) ?: is_watched ? 0 : start_warden(err);
    if (result < 0 || !state.may_be_stopped)
        return result;
    cgroup_signal_vms(SIGCONT);
    state.may_be_stopped = false;
    return write_state(fd, state, err);
}

int fence_remove(struct error *err)
{
    AUTO_CLOSE int fd = open_file(0, err);
    if (fd < 0)
        return fd == ERR_NOT_FOUND ? 0 : fd;
    if (lock_byte(fd, F_OFD_SETLKW, F_WRLCK, LOCK_STATE) < 0)
        return error_errno(err, errno, "lock the lease");
    cgroup_kill(WARDEN_CGROUP);
    cgroup_signal_vms(SIGCONT);
    AUTO_FREE char *path = xasprintf("%s/lease", settings.slot_dir);
    return unlink(path) < 0 ? error_errno(err, errno, "remove %s", path) : 0;
}

/* It exits with both locks, so a renewal comes either before its look or after its end. */
void fence_watch(void)
{
    for (;;) {
        lock_byte(STDIN_FILENO, F_OFD_SETLKW, F_WRLCK, LOCK_STATE);
        struct state state = read_state(STDIN_FILENO);
        if (state.until_ms <= fence_clock_ms()) {
            stop_all(STDIN_FILENO, state);
            return;
        }
        lock_byte(STDIN_FILENO, F_OFD_SETLK, F_UNLCK, LOCK_STATE);
        struct timespec until = {state.until_ms / 1000, state.until_ms % 1000 * 1000000};
        clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &until, NULL);
    }
}
