#include "process.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cgroup.h"

#include <errno.h>
#include <grp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define OUTPUT_TAIL_BYTES 400

void words_add(struct words *words, const char *format, ...)
{
    char *word;
    va_list args;
    va_start(args, format);
    if (vasprintf(&word, format, args) < 0)
        abort();
    va_end(args);
    words->items = xreallocarray(words->items, words->count + 2, sizeof(char *));
    words->items[words->count++] = word;
    words->items[words->count] = NULL;
}

void words_add_all(struct words *words, const char *const *list)
{
    for (; *list; list++)
        words_add(words, "%s", *list);
}

void words_free(struct words *words)
{
    for (size_t i = 0; i < words->count; i++) {
        explicit_bzero(words->items[i], strlen(words->items[i]));
        free(words->items[i]);
    }
    free(words->items);
    *words = (struct words){0};
}

void command_free(struct command *command)
{
    words_free(&command->args);
    words_free(&command->env);
}

static void close_others_on_exec(void)
{
    if (close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) == 0)
        return;
    /* Before Linux 5.11. */
    for (long fd = sysconf(_SC_OPEN_MAX); fd > STDERR_FILENO; fd--)
        fcntl((int)fd, F_SETFD, FD_CLOEXEC);
}

/* In the child. Returns only if it fails. */
static int become(const struct command *command, int input_fd, int output_fd, struct error *err)
{
    setsid();
    umask(022);
    for (int number = 1; number < NSIG; number++)
        (void)signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    if (command->cgroup[0] && cgroup_enter(command->cgroup, err) < 0)
        return err->code;
    if (command->private_ipc && unshare(CLONE_NEWIPC) < 0)
        return error_errno(err, errno, "make an IPC namespace");

    if (input_fd < 0)
        input_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (input_fd < 0 || dup2(input_fd, STDIN_FILENO) < 0 ||
        dup2(command->stdout_fd ?: output_fd, STDOUT_FILENO) < 0 ||
        dup2(output_fd, STDERR_FILENO) < 0 || chdir("/") < 0)
        return error_errno(err, errno, "set up standard input and output");
    close_others_on_exec();

    if (command->user && (setgroups(0, NULL) < 0 || setgid(command->group) < 0 ||
                          setuid(command->user) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0))
        return error_errno(err, errno, "become user %u", command->user);

    execve(command->args.items[0], command->args.items, command->env.items ?: (char *[]){NULL});
    return error_errno(err, errno, "exec");
}

static int reap(pid_t pid)
{
    int status = 0;
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    return status;
}

pid_t command_start(const struct command *command, int input_fd, int output_fd, struct error *err)
{
    const char *program = command->args.items[0];
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, errno, "start %s", program);
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];

    pid_t pid = fork();
    if (pid < 0)
        return error_errno(err, errno, "start %s", program);
    if (pid == 0) {
        struct error failure = {0};
        become(command, input_fd, output_fd, &failure);
        _exit(write(writer, &failure, sizeof(failure)) < 0 ? 126 : 127);
    }

    close_fd(&writer);
    if (TEMP_FAILURE_RETRY(read(reader, err, sizeof(*err))) != (ssize_t)sizeof(*err))
        return pid;
    reap(pid);
    return error_wrap(err, "start %s", program);
}

static void read_tail(int fd, size_t max_bytes, struct buf *out)
{
    off_t size = lseek(fd, 0, SEEK_END);
    off_t from = MAX(size - (off_t)max_bytes, 0);
    ssize_t length = pread(fd, buf_reserve(out, max_bytes), max_bytes, from);
    buf_commit(out, (size_t)MAX(length, 0));
}

int command_run(const struct command *command, const char *input, int64_t timeout_ms,
                struct buf *output, struct error *err)
{
    const char *program = command->args.items[0];
    AUTO_CLOSE int input_fd = memfd_create("input", MFD_CLOEXEC);
    AUTO_CLOSE int output_fd = memfd_create("output", MFD_CLOEXEC);
    if (input_fd < 0 || output_fd < 0 || (input && pwrite(input_fd, input, strlen(input), 0) < 0))
        return error_errno(err, errno, "start %s", program);

    pid_t pid = command_start(command, input_fd, output_fd, err);
    if (pid < 0)
        return pid;
    AUTO_CLOSE int pidfd = process_open(pid);
    bool in_time = pidfd < 0 || process_wait(pidfd, timeout_ms);
    if (!in_time)
        kill(-pid, SIGKILL);
    int status = reap(pid);
    if (!in_time)
        return error_set(err, ERR_TIMEOUT, "%s did not finish in time", program);

    if (status != 0) {
        AUTO_FREE char *end = process_describe_end(status);
        AUTO_BUF struct buf tail = {0};
        read_tail(output_fd, OUTPUT_TAIL_BYTES, &tail);
        AUTO_FREE char *text = buf_take(&tail);
        for (char *at = text; (at = strchr(at, '\n'));)
            *at = ' ';
        return error_set(err, ERR_INTERNAL, "%s %s: %s", program, end, text_trim(text));
    }
    if (output)
        read_tail(output_fd, MIB(1), output);
    return 0;
}

char *program_search_path(void)
{
    const char *path = getenv("PATH");
    return path && *path ? xasprintf("%s:" SYSTEM_PATH, path) : xstrdup(SYSTEM_PATH);
}

char *program_find(const char *name)
{
    AUTO_FREE char *directories = program_search_path();
    return fs_find_program_in(directories, name);
}

int process_open(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

void process_signal(int pidfd, int signal_number)
{
    syscall(SYS_pidfd_send_signal, pidfd, signal_number, NULL, 0);
}

bool process_wait(int pidfd, int64_t timeout_ms)
{
    struct pollfd ended = {.fd = pidfd, .events = POLLIN};
    return TEMP_FAILURE_RETRY(poll(&ended, 1, (int)timeout_ms)) > 0;
}

bool process_stop(int pidfd, int signal_number, int64_t grace_ms)
{
    /* A stopped process would never see the request. SIGCONT goes first because it discards pending
     * stops: sent later, it can take the one that LeakSanitizer waits for as the process exits. */
    process_signal(pidfd, SIGCONT);
    process_signal(pidfd, signal_number);
    if (process_wait(pidfd, grace_ms))
        return true;
    process_signal(pidfd, SIGKILL);
    process_wait(pidfd, grace_ms);
    return false;
}

char *process_describe_end(int status)
{
    if (WIFSIGNALED(status))
        return xasprintf("was killed by SIG%s", sigabbrev_np(WTERMSIG(status)) ?: "RT");
    return xasprintf("exited with status %d", WEXITSTATUS(status));
}

void sleep_ms(int64_t duration_ms)
{
    poll(NULL, 0, (int)duration_ms);
}
