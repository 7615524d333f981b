#include "helper/cgroup.h"

#include "base/fs.h"
#include "base/id.h"
#include "base/text.h"
#include "settings/settings.h"

#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <linux/sched.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#define CGROUP_ROOT "/sys/fs/cgroup"
#define CPU_PERIOD_US 100000

enum controller {
    CPU,
    MEMORY,
    PIDS,
    CONTROLLER_COUNT
};
static const char *const controller_names[] = {"cpu", "memory", "pids"};

static bool v2;
/* Our subtree in each controller's hierarchy. With v2 they are all the same directory. */
static int subtrees[CONTROLLER_COUNT];

static int open_subtree(enum controller controller, struct error *err)
{
    const char *name = controller_names[controller];
    AUTO_FREE char *root = xasprintf(CGROUP_ROOT "/%s", v2 ? "." : name);
    AUTO_CLOSE int root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0 || (mkdirat(root_fd, settings.cgroup_name, 0755) < 0 && errno != EEXIST))
        return error_errno(err, errno, "make a cgroup in %s", root);
    AUTO_CLOSE int fd = openat(root_fd, settings.cgroup_name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, errno, "open cgroup %s", settings.cgroup_name);

    /* The root is changed only if it does not offer the controller already. */
    AUTO_FREE char *enable = xasprintf("+%s", name);
    if (v2 && fs_put(fd, "cgroup.subtree_control", enable, err) < 0 &&
        (fs_put(root_fd, "cgroup.subtree_control", enable, err) < 0 ||
         fs_put(fd, "cgroup.subtree_control", enable, err) < 0))
        return error_wrap(err, "enable the %s controller", name);
    return take_fd(&fd);
}

static bool is_a_hierarchy_of_ours(dev_t device)
{
    struct stat status;
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++)
        if (fstat(subtrees[controller], &status) == 0 && status.st_dev == device)
            return true;
    return false;
}

/* A container's runtime and systemd find what to kill in hierarchies that hold no limit of ours.
 * VMMs inherit this process's place in those. It needs no killing: it ends with its socket. */
static int leave_other_hierarchies(struct error *err)
{
    AUTO(globfree) glob_t tops = {0};
    if (glob(CGROUP_ROOT "/*/cgroup.procs", 0, NULL, &tops) != 0)
        return error_set(err, ERR_NOT_FOUND, "there is no hierarchy in " CGROUP_ROOT);
    for (size_t i = 0; i < tops.gl_pathc; i++) {
        struct stat status;
        if (stat(tops.gl_pathv[i], &status) == 0 && !is_a_hierarchy_of_ours(status.st_dev) &&
            fs_put(AT_FDCWD, tops.gl_pathv[i], "0", err) < 0)
            return error_wrap(err, "SPACE_CGROUP_DETACH");
    }
    return 0;
}

int cgroup_init(struct error *err)
{
    if (!text_is_made_of(settings.cgroup_name, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "-_", 128))
        return error_set(err, ERR_INVALID, "SPACE_CGROUP_NAME must be letters, digits, - and _");
    struct statfs status;
    v2 = statfs(CGROUP_ROOT, &status) == 0 && status.f_type == CGROUP2_SUPER_MAGIC;
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++) {
        subtrees[controller] = open_subtree(controller, err);
        if (subtrees[controller] < 0)
            return subtrees[controller];
    }
    return settings.cgroup_detach && !v2 ? leave_other_hierarchies(err) : 0;
}

bool cgroup_is_v2(void)
{
    return v2;
}

static int put_number(enum controller controller, const char *name, const char *file,
                      uint64_t number, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/%s", name, file);
    AUTO_FREE char *text = xasprintf("%" PRIu64, number);
    return fs_put(subtrees[controller], path, text, err);
}

/* A file that cannot be read is empty. */
static char *get_text(enum controller controller, const char *name, const char *file)
{
    struct error ignored;
    struct buf text = {0};
    AUTO_FREE char *path = xasprintf("%s/%s", name, file);
    fs_read(subtrees[controller], path, KIB(64), &text, &ignored);
    return buf_take(&text);
}

int cgroup_create(const char *name, const struct cgroup_limits *limits, struct error *err)
{
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++)
        if (mkdirat(subtrees[controller], name, 0755) < 0 && errno != EEXIST)
            return error_errno(err, errno, "make a cgroup");

    /* Both versions have this period unless told otherwise. */
    uint64_t quota_us = limits->cpu_percent * CPU_PERIOD_US / 100;
    if (put_number(CPU, name, v2 ? "cpu.max" : "cpu.cfs_quota_us", quota_us, err) < 0 ||
        put_number(MEMORY, name, v2 ? "memory.max" : "memory.limit_in_bytes", limits->memory_bytes,
                   err) < 0 ||
        put_number(PIDS, name, "pids.max", limits->tasks, err) < 0)
        return error_wrap(err, "set a VM's limits");
    return 0;
}

/* Both sides can fail: the child tells by *ret_pid being 0. */
static int fork_into(const char *name, uint64_t flags, pid_t *ret_pid, struct error *err)
{
    /* Moving a whole process takes a lock that waits out an RCU grace period, some 10 ms. Being
     * born in the cgroup does not, nor does a thread that moves itself. */
    AUTO_CLOSE int fd = openat(subtrees[PIDS], name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct clone_args args = {.flags = flags | (v2 ? CLONE_INTO_CGROUP : 0),
                              .exit_signal = SIGCHLD,
                              .cgroup = v2 ? fd : 0};
    *ret_pid = fd < 0 ? -1 : (pid_t)syscall(SYS_clone3, &args, sizeof(args));
    if (*ret_pid < 0)
        return error_errno(err, errno, "start a process");

    for (enum controller controller = 0; *ret_pid == 0 && !v2 && controller < CONTROLLER_COUNT;
         controller++)
        if (put_number(controller, name, "tasks", 0, err) < 0)
            return error_wrap(err, "enter a cgroup");
    return 0;
}

int cgroup_spawn(const char *name, uint64_t flags,
                 int (*become)(const void *arg, struct error *err), const void *arg,
                 struct error *err)
{
    int report[2];
    if (pipe2(report, O_CLOEXEC) < 0)
        return error_errno(err, errno, "make a pipe");
    AUTO_CLOSE int report_fd = report[0];
    pid_t middle = fork(), pid;
    if (middle == 0) {
        struct error ignored;
        if (fork_into(name, flags, &pid, err) < 0 || (pid == 0 && become(arg, err) < 0))
            fs_write_all(report[1], err, sizeof(*err), &ignored);
        _exit(0);
    }
    int errnum = errno;
    close_fd(&report[1]);
    if (middle < 0)
        return error_errno(err, errnum, "start a process");

    /* The pipe closes without a word when the exec has succeeded. */
    ssize_t got = read(report_fd, err, sizeof(*err));
    waitpid(middle, NULL, 0);
    return got == sizeof(*err) ? error_failure(err->code) : 0;
}

static bool has_process(const char *name, long wanted)
{
    AUTO_FREE char *pids = get_text(PIDS, name, "cgroup.procs");
    char *next = pids;
    for (long pid; (pid = strtol(next, &next, 10)) > 0;)
        if (pid == wanted)
            return true;
    return false;
}

static int open_pidfd(long pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

static int open_proc_dir(long pid)
{
    AUTO_FREE char *path = xasprintf("/proc/%ld", pid);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* Looks again once it is open, in case the number has passed to another process. */
static int open_member(const char *name, long pid, int (*opener)(long pid))
{
    AUTO_CLOSE int fd = pid > 0 ? opener(pid) : -1;
    return fd >= 0 && has_process(name, pid) ? take_fd(&fd) : -1;
}

static int open_first(const char *name, int (*opener)(long pid), struct error *err)
{
    errno = 0;
    AUTO_FREE char *pids = get_text(PIDS, name, "cgroup.procs");
    int fd = open_member(name, strtol(pids, NULL, 10), opener);
    /* A VM that is taken for dead is killed, so a shortage must not look like that. */
    if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
        return error_errno(err, errno, "find the VMM");
    return fd >= 0 ? fd : error_set(err, ERR_NOT_FOUND, "the VMM is not running");
}

int cgroup_open_process(const char *name, struct error *err)
{
    return open_first(name, open_pidfd, err);
}

int cgroup_open_proc_dir(const char *name, struct error *err)
{
    return open_first(name, open_proc_dir, err);
}

static void send_signal(const char *name, int signal)
{
    AUTO_FREE char *pids = get_text(PIDS, name, "cgroup.procs");
    char *next = pids;
    for (long pid; (pid = strtol(next, &next, 10)) > 0;) {
        AUTO_CLOSE int fd = open_member(name, pid, open_pidfd);
        if (fd >= 0)
            syscall(SYS_pidfd_send_signal, fd, signal, NULL, 0);
    }
}

void cgroup_kill(const char *name)
{
    send_signal(name, SIGKILL);
}

void cgroup_signal_vms(int signal)
{
    struct error ignored;
    AUTO(fs_names_free) struct fs_names found = {0};
    fs_list(subtrees[PIDS], ".", &found, &ignored);
    for (size_t i = 0; i < found.count; i++)
        if (uuid_is_valid(found.names[i]))
            send_signal(found.names[i], signal);
}

uint64_t cgroup_oom_kills(const char *name)
{
    static const char key[] = "\noom_kill ";
    AUTO_FREE char *events = get_text(MEMORY, name, v2 ? "memory.events" : "memory.oom_control");
    const char *line = strstr(events, key);
    return line ? strtoull(line + strlen(key), NULL, 10) : 0;
}

int cgroup_remove(const char *name, struct error *err)
{
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++)
        if (unlinkat(subtrees[controller], name, AT_REMOVEDIR) < 0 && errno != ENOENT)
            return error_errno(err, errno, "remove a cgroup");
    return 0;
}
