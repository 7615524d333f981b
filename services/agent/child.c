/* A child shares the agent's memory until it execs, as after vfork(): copying page tables is the
 * dearest part of a start under emulation. Unlike after vfork() the agent runs on meanwhile, so a
 * child that is frozen, stopped or stuck on a FUSE mount holds up only its own start.
 *
 * The price is that the child may touch nothing of the agent's but its `struct start`: no libc, not
 * even errno. The agent keeps that structure until a close-on-exec pipe shows the child to be done
 * with it. */
#include "child.h"

#include "cgroup.h"
#include "terminals/wiring.h"

#include "base/mem.h"
#include "loop/loop.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXEC_TIMEOUT_MS 30000
#define NO_CALL (-1)

enum step {
    STEP_SETUP,
    STEP_CWD,
    STEP_EXEC
};

struct start {
    const struct launch *launch;
    const int *fds; /* for 0, 1 and 2; without the first it keeps the agent's /dev/null */
    /* Written by a child that fails. */
    volatile enum step step;
    volatile int errnum;
    _Alignas(16) char stack[4096];
};

/* Returns a negative errno on failure. */
static long raw_syscall(long number, long first, long second, long third, long fourth)
{
    register long r10 __asm__("r10") = fourth;
    long result;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(number), "D"(first), "S"(second), "d"(third), "r"(r10)
                     : "rcx", "r11", "memory");
    return result;
}

static long in_child_set_up(const struct start *start)
{
    const struct account *account = &start->launch->account;
    const long calls[][3] = {
        {SYS_setsid},
        {start->fds[0] >= 0 ? SYS_dup2 : NO_CALL, start->fds[0], STDIN_FILENO},
        {SYS_dup2, start->fds[1], STDOUT_FILENO},
        {SYS_dup2, start->fds[2], STDERR_FILENO},
        {start->launch->columns > 0 ? SYS_ioctl : NO_CALL, STDIN_FILENO, TIOCSCTTY},
        {SYS_setgroups, (long)account->group_count, (long)account->groups},
        {SYS_setgid, account->groups[0]},
        {SYS_setuid, account->uid},
    };
    for (size_t i = 0; i < ARRAY_LEN(calls); i++) {
        if (calls[i][0] == NO_CALL)
            continue;
        long result = raw_syscall(calls[i][0], calls[i][1], calls[i][2], 0, 0);
        if (result < 0)
            return result;
    }

    /* The agent blocks SIGCHLD, but neither handles nor ignores any signal. */
    static const uint64_t no_signals = 0;
    return raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, (long)&no_signals, 0, sizeof(no_signals));
}

static long in_child_enter_cwd(const struct launch *launch)
{
    long result = raw_syscall(SYS_chdir, (long)launch->cwd, 0, 0, 0);
    return launch->cwd_is_default ? 0 : result;
}

/* Searches as execvp() does, but never hands an unknown format to a shell. */
static long in_child_exec(const struct launch *launch)
{
    long failure = -ENOENT;
    for (char **program = launch->programs; *program; program++) {
        long result =
            raw_syscall(SYS_execve, (long)*program, (long)launch->argv, (long)launch->env, 0);
        if (result == -EACCES)
            failure = result;
        else if (result != -ENOENT && result != -ENOTDIR)
            return result;
    }
    return failure;
}

static void in_child_main(struct start *start)
{
    long result = in_child_set_up(start);
    if (result >= 0) {
        start->step = STEP_CWD;
        result = in_child_enter_cwd(start->launch);
    }
    if (result >= 0) {
        start->step = STEP_EXEC;
        result = in_child_exec(start->launch);
    }
    start->errnum = (int)-result;
    raw_syscall(SYS_exit, 127, 0, 0, 0);
}

/* libc has no clone3(). Returns the pid, or a negative errno. */
static long clone_child(struct start *start, int cgroup_fd)
{
    struct clone_args args = {
        .flags = CLONE_VM | CLONE_INTO_CGROUP,
        .exit_signal = SIGCHLD,
        .stack = (uintptr_t)start->stack,
        .stack_size = sizeof(start->stack),
        .cgroup = (uint64_t)cgroup_fd,
    };
    long result;
    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "mov %%rbx, %%rdi\n"
                     "call *%%rdx\n"
                     "ud2\n"
                     "1:"
                     : "=a"(result)
                     : "a"(SYS_clone3), "D"(&args), "S"(sizeof(args)), "d"(in_child_main),
                       "b"(start)
                     : "rcx", "r11", "memory", "cc");
    return result;
}

static int failure_code(int errnum)
{
    switch (errnum) {
    case ENOENT:
    case ENOTDIR:
        return ERR_NOT_FOUND;
    case EACCES:
    case EPERM:
        return ERR_FORBIDDEN;
    case EAGAIN:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
        return ERR_LIMIT;
    default:
        return ERR_INVALID;
    }
}

static int explain_failure(const struct start *start, struct error *err)
{
    const struct launch *launch = start->launch;
    int code = failure_code(start->errnum);
    const char *cause = strerror(start->errnum);
    if (start->step == STEP_SETUP)
        return error_reason(err, code, "start_failed", "cannot start a process as \"%s\": %s",
                            launch->account.name, cause);
    if (start->step == STEP_CWD)
        return error_reason(err, code, "start_failed",
                            "cannot enter the working directory \"%.300s\": %s", launch->cwd,
                            cause);
    if (code == ERR_NOT_FOUND && !strchr(launch->argv[0], '/'))
        cause = "not found in PATH";
    return error_reason(err, code, "exec_failed", "cannot run \"%.300s\": %s", launch->argv[0],
                        cause);
}

static void close_pair(int (*fds)[2])
{
    close_fd(&(*fds)[0]);
    close_fd(&(*fds)[1]);
}

#define AUTO_PAIR AUTO(close_pair)

static int run_child(const struct launch *launch, int cgroup_fd, struct child *child,
                     struct error *err)
{
    AUTO_PAIR int done[2] = {-1, -1};
    AUTO(wiring_close) struct wiring wiring;
    if (wiring_open(launch, &wiring) < 0 || pipe2(done, O_CLOEXEC) < 0)
        return error_set(err, errno == ENOSPC ? ERR_LIMIT : failure_code(errno),
                         "cannot make a %s: %s", launch->columns > 0 ? "terminal" : "pipe",
                         strerror(errno));

    /* The child reads its own copy, whenever it comes to run. */
    const int fds[] = {wiring.theirs[0], wiring.theirs[1], wiring.theirs[2]};
    struct start start = {.launch = launch, .fds = fds};
    long pid = clone_child(&start, cgroup_fd);
    if (pid < 0) {
        start.errnum = (int)-pid;
        return explain_failure(&start, err);
    }
    child->pid = (pid_t)pid;
    /* Before yielding, or the next child would hold them too. */
    if (launch->columns == 0)
        close_fd(&wiring.theirs[0]);
    close_fd(&wiring.theirs[1]);
    close_fd(&wiring.theirs[2]);
    close_fd(&done[1]);

    bool was_shielded = coro_shield(true);
    int waited = coro_wait_fd(done[0], WAIT_READ, deadline_in(EXEC_TIMEOUT_MS));
    if (waited < 0) {
        cgroup_kill(child->cgroup);
        coro_wait_fd(done[0], WAIT_READ, NO_DEADLINE);
    }
    coro_shield(was_shielded);

    if (waited < 0)
        return error_set(err, ERR_TIMEOUT, "\"%.300s\" did not start within %d s", launch->argv[0],
                         EXEC_TIMEOUT_MS / 1000);
    if (start.errnum)
        return explain_failure(&start, err);
    child->terminal_fd = take_fd(&wiring.theirs[0]);
    child->input_fd = take_fd(&wiring.ours[0]);
    child->output_fds[0] = take_fd(&wiring.ours[1]);
    child->output_fds[1] = take_fd(&wiring.ours[2]);
    return 0;
}

int child_start(const struct launch *launch, struct child *child, struct error *err)
{
    AUTO_CLOSE int cgroup_fd = cgroup_take(&child->cgroup, err);
    if (cgroup_fd < 0)
        return cgroup_fd;
    int result = run_child(launch, cgroup_fd, child, err);
    if (result < 0)
        cgroup_release(child->cgroup);
    return result;
}

void child_signal(const struct child *child, int signal)
{
    assert(child->pid > 1);
    kill(-child->pid, signal);
}

static sigset_t only_sigchld(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    return signals;
}

void child_init(void)
{
    sigset_t signals = only_sigchld();
    sigprocmask(SIG_BLOCK, &signals, NULL);
}

void child_collect_all(void (*ended)(pid_t pid, int status))
{
    sigset_t signals = only_sigchld();
    AUTO_CLOSE int fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    assert(fd >= 0);

    do {
        struct signalfd_siginfo info;
        UNUSED ssize_t cleared = read(fd, &info, sizeof(info));
        int status;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;)
            ended(pid, status);
        cgroup_note_exit();
    } while (coro_wait_fd(fd, WAIT_READ, NO_DEADLINE) == 0);
}
