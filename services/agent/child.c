/* A child shares the agent's memory until it execs, as after vfork(): copying page tables is the
 * dearest part of a start under emulation. Unlike after vfork() the agent runs on meanwhile, so a
 * child that is frozen, stopped or stuck on a FUSE mount holds up only its own start.
 *
 * The price is that the child may touch nothing of the agent's but its `struct start`: no libc, not
 * even errno. The agent keeps that structure until a close-on-exec pipe shows the child to be done
 * with it. */
#include "child.h"

#include "cgroup.h"

#include "base/mem.h"
#include "loop/loop.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXEC_TIMEOUT_MS 30000

enum step {
    STEP_SETUP,
    STEP_CWD,
    STEP_EXEC
};

struct start {
    const struct launch *launch;
    int output_fds[2];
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
        {SYS_dup2, start->output_fds[0], STDOUT_FILENO},
        {SYS_dup2, start->output_fds[1], STDERR_FILENO},
        {SYS_setgroups, (long)account->group_count, (long)account->groups},
        {SYS_setgid, account->groups[0]},
        {SYS_setuid, account->uid},
    };
    for (size_t i = 0; i < ARRAY_LEN(calls); i++) {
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
        return error_set(err, code, "cannot start a process as \"%s\": %s", launch->account.name,
                         cause);
    if (start->step == STEP_CWD)
        return error_set(err, code, "cannot enter the working directory \"%.300s\": %s",
                         launch->cwd, cause);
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

/* The user must own the pipe to open it again, as in `echo >/dev/stderr`. */
static int open_output(int fds[2], const struct account *account)
{
    if (pipe2(fds, O_CLOEXEC) < 0 || fcntl(fds[0], F_SETFL, O_NONBLOCK) < 0)
        return -1;
    return fchown(fds[1], account->uid, account->groups[0]);
}

static int run_child(const struct launch *launch, int cgroup_fd, struct child *child,
                     struct error *err)
{
    AUTO_PAIR int out[2] = {-1, -1};
    AUTO_PAIR int errors[2] = {-1, -1};
    AUTO_PAIR int done[2] = {-1, -1};
    if (open_output(out, &launch->account) < 0 || open_output(errors, &launch->account) < 0 ||
        pipe2(done, O_CLOEXEC) < 0)
        return error_set(err, failure_code(errno), "cannot make a pipe: %s", strerror(errno));

    struct start start = {.launch = launch, .output_fds = {out[1], errors[1]}};
    long pid = clone_child(&start, cgroup_fd);
    if (pid < 0) {
        start.errnum = (int)-pid;
        return explain_failure(&start, err);
    }
    child->pid = (pid_t)pid;
    /* Before yielding, or the next child would hold them too. */
    close_fd(&out[1]);
    close_fd(&errors[1]);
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
    child->output_fds[0] = take_fd(&out[0]);
    child->output_fds[1] = take_fd(&errors[0]);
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
