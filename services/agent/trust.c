/* The stores are on the workload's disk, where a FIFO or a frozen filesystem could block whoever
 * touches them. So a child process writes them, and the agent only waits for its report. */
#include "trust.h"

#include "defaults.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/text.h"
#include "loop/io.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#define INSTALL_TIMEOUT_MS 10000
#define RETRY_MS 60000
#define REPORT_FD 3

struct report {
    int result;
    struct error err;
};

static struct lock lock;
static char *attempted;  /* the latest CAs */
static int64_t retry_at; /* for those; NO_DEADLINE if all went well */
static bool files_exist;

/* A template's variables may name bundles of its own. */
static int write_stores(const char *authorities, struct error *err)
{
    struct error problem;
    bool partly = false;
    for (const struct trust_variable *each = trust_store_variables; each->name; each++) {
        const char *theirs = defaults_variable(each->name);
        if (theirs && !text_equal(theirs, each->value))
            partly |= trust_stores_extend(theirs, authorities, &problem) < 0;
    }
    int result = trust_stores_install(authorities, err);
    if (result == 0 && partly)
        *err = problem;
    return result ?: partly;
}

static void install_and_exit(const char *authorities, int report_fd)
{
    /* Or the agent's connections would stay open for as long as this is stuck. */
    if (dup2(report_fd, REPORT_FD) < 0 || close_range(REPORT_FD + 1, ~0U, 0) < 0 || chdir("/") < 0)
        _exit(1);
    struct report report = {0};
    struct error ignored;
    report.result = write_stores(authorities, &report.err);
    _exit(fs_write_all(REPORT_FD, &report, sizeof(report), &ignored) < 0);
}

/* Returns what trust_stores_install() does. */
static int install(const char *authorities, struct error *err)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_errno(err, errno, "make a pipe");
    AUTO_CLOSE int read_fd = fds[0];
    pid_t pid = fork();
    if (pid == 0)
        install_and_exit(authorities, fds[1]);
    close_fd(&fds[1]);
    if (pid < 0)
        return error_errno(err, errno, "start the installer");

    /* A new epoch cancels the call, but must not leave two installers at work. */
    struct report report;
    bool was_shielded = coro_shield(true);
    int result =
        io_read_exact(read_fd, &report, sizeof(report), deadline_in(INSTALL_TIMEOUT_MS), err);
    coro_shield(was_shielded);
    if (result == ERR_TIMEOUT)
        kill(pid, SIGKILL);
    if (result < 0)
        return error_wrap(err, "wait for the installer");
    *err = report.err;
    return report.result;
}

void trust_update(const char *authorities)
{
    if (!*authorities || lock_acquire(&lock, NO_DEADLINE) < 0)
        return;
    if (!attempted || !text_equal(attempted, authorities) || clock_ms() >= retry_at) {
        struct error err;
        int result = install(authorities, &err);
        if (result != 0)
            log_warn("some programs will not trust the gateway", LOG_ERROR(&err));
        files_exist = files_exist || result >= 0;
        retry_at = result == 0 ? NO_DEADLINE : deadline_in(RETRY_MS);
        free(attempted);
        attempted = xstrdup(authorities);
    }
    lock_release(&lock);
}

const struct trust_variable *trust_variables(void)
{
    static const struct trust_variable none[] = {{NULL, NULL}};
    return files_exist ? trust_store_variables : none;
}
