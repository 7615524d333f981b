#include "child.h"

#include "base/text.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define POLL_MS 100

static const int interrupts[] = {SIGINT, SIGTERM, SIGHUP};

void interrupts_defer(void)
{
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_LEN(interrupts); i++) {
        /* One that is blocked would be kept even though nohup has it ignored. */
        struct sigaction action;
        if (sigaction(interrupts[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, interrupts[i]);
    }
    sigprocmask(SIG_BLOCK, &set, NULL);
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGCHLD, SIG_DFL);
}

int interrupts_check(struct error *err)
{
    sigset_t pending;
    sigpending(&pending);
    for (size_t i = 0; i < ARRAY_LEN(interrupts); i++)
        if (sigismember(&pending, interrupts[i]))
            return error_set(err, ERR_CANCELED, "interrupted");
    return 0;
}

int child_run(const struct command *command, int input_fd, struct error *err)
{
    const char *program = command->args.items[0];
    AUTO_CLOSE int errors_fd = memfd_create("errors", MFD_CLOEXEC);
    if (errors_fd < 0)
        return error_errno(err, errno, "start %s", program);
    pid_t pid = command_start(command, input_fd, errors_fd, err);
    if (pid < 0)
        return pid;

    AUTO_CLOSE int pidfd = process_open(pid);
    while (pidfd >= 0 && !process_wait(pidfd, POLL_MS))
        if (interrupts_check(err) < 0)
            process_signal(pidfd, SIGKILL);
    int status = 0;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return error_errno(err, errno, "wait for %s", program);
    if (interrupts_check(err) < 0)
        return ERR_CANCELED;
    if (status == 0)
        return 0;

    char said[sizeof(err->message)] = "";
    if (pread(errors_fd, said, sizeof(said) - 1, 0) <= 0) {
        AUTO_FREE char *end = process_describe_end(status);
        return error_set(err, ERR_INTERNAL, "%s %s", program, end);
    }
    /* Later lines of PostgreSQL's tools quote rows. */
    return error_set(err, ERR_INTERNAL, "%.*s", (int)strcspn(said, "\n"), said);
}
