/* spaceport-supervisor: starts a stack's units, starts them again when they end, keeps their logs
 * bounded and reaps the orphans that they leave, VMMs among them. It sleeps until one of those is
 * due.
 *
 * Nothing else depends on it: the units and VMs run on if it is killed, and `spaceport down` stops
 * them itself, after leaving the file `stopping` to say that they must stay down. */
#include "base/clock.h"
#include "base/log.h"
#include "logs.h"
#include "roster.h"
#include "settings/settings.h"
#include "state.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* A unit that ends sooner than this after its start counts as crashing. */
#define STEADY_AFTER_MS 2000
#define PROMPT_RESTARTS 3
#define RESTART_DELAY_MS 20
#define RESTART_DELAY_MAX_MS 5000
#define LOG_CHECK_DELAY_MS 250
#define PARKING_CHECK_DELAY_MS 100

struct schedule {
    int64_t started;
    int64_t start_at; /* NO_DEADLINE while it runs */
    int crashes;      /* in a row */
};

struct supervisor {
    struct stack stack;
    struct roster roster;
    struct schedule schedules[UNIT_COUNT];
    int logs_fd;
    int64_t check_logs_at; /* NO_DEADLINE until one is written to */
};

static bool is_stopping(const struct supervisor *self)
{
    return path_exists(RUN_PATH(&self->stack, "stopping"));
}

static void publish(const struct supervisor *self)
{
    struct error err;
    if (roster_write(&self->stack, &self->roster, &err) < 0)
        log_error("cannot write the roster", LOG_ERROR(&err));
}

static void note_end(struct supervisor *self, enum unit_id unit, int status)
{
    struct roster_entry *entry = &self->roster.units[unit];
    *entry = (struct roster_entry){.ends = entry->ends + 1, .last_status = status};

    struct schedule *schedule = &self->schedules[unit];
    bool was_steady = clock_ms() - schedule->started >= STEADY_AFTER_MS;
    schedule->crashes = was_steady ? 0 : MIN(schedule->crashes + 1, 16);
    int64_t delay_ms = (int64_t)RESTART_DELAY_MS << MAX(schedule->crashes - PROMPT_RESTARTS, 0);
    schedule->start_at = deadline_in(MIN(delay_ms, RESTART_DELAY_MAX_MS));
}

static void start_unit(struct supervisor *self, enum unit_id unit)
{
    const char *name = units[unit].name;
    self->schedules[unit].started = clock_ms();
    self->schedules[unit].start_at = NO_DEADLINE;
    if (is_stopping(self))
        return;
    if (unit == UNIT_API && path_exists(RUN_PATH(&self->stack, PARKING_FILE))) {
        self->schedules[unit].start_at = deadline_in(PARKING_CHECK_DELAY_MS);
        return;
    }

    struct error err;
    AUTO_COMMAND struct command command = {0};
    AUTO_CLOSE int log = logs_open(self->logs_fd, name, &err);
    pid_t pid = -1;
    if (log >= 0 && unit_prepare(&self->stack, unit, &command, &err) == 0)
        pid = command_start(&command, -1, log, &err);
    if (pid > 0) {
        self->roster.units[unit].pid = pid;
        log_info("started", LOG_TEXT("unit", name), LOG_INT("pid", pid));
    } else {
        log_error("cannot start", LOG_TEXT("unit", name), LOG_ERROR(&err));
        if (log >= 0)
            dprintf(log, "%s\n", err.message);
        note_end(self, unit, W_EXITCODE(127, 0));
    }
    publish(self);
}

static void reap_children(struct supervisor *self)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (enum unit_id unit = 0; unit < UNIT_COUNT; unit++) {
            if (self->roster.units[unit].pid != pid)
                continue;
            AUTO_FREE char *how = process_describe_end(status);
            log_at(status ? LOG_LEVEL_WARN : LOG_LEVEL_INFO, "ended",
                   LOG_TEXT("unit", units[unit].name), LOG_INT("pid", pid), LOG_TEXT("how", how));
            note_end(self, unit, status);
            publish(self);
        }
    }
}

static void rotate_logs(struct supervisor *self)
{
    for (enum unit_id unit = 0; unit <= UNIT_COUNT; unit++) {
        struct error err;
        if (logs_rotate(self->logs_fd, unit < UNIT_COUNT ? units[unit].name : SUPERVISOR, &err) < 0)
            log_warn("cannot rotate a log", LOG_ERROR(&err));
    }
}

/* Does what is due, and returns the timeout for poll(). */
static int run_timers(struct supervisor *self)
{
    if (self->check_logs_at <= clock_ms()) {
        self->check_logs_at = NO_DEADLINE;
        rotate_logs(self);
    }
    int64_t next = self->check_logs_at;
    for (enum unit_id unit = 0; unit < UNIT_COUNT; unit++) {
        if (self->schedules[unit].start_at <= clock_ms())
            start_unit(self, unit);
        next = MIN(next, self->schedules[unit].start_at);
    }
    int64_t timeout_ms = next - clock_ms();
    return next == NO_DEADLINE ? -1 : (int)MAX(timeout_ms, 0);
}

static void supervise(struct supervisor *self, int signal_fd, int writes_fd)
{
    for (;;) {
        int timeout_ms = run_timers(self);
        struct pollfd sources[] = {
            {.fd = signal_fd, .events = POLLIN},
            {.fd = self->check_logs_at == NO_DEADLINE ? writes_fd : -1, .events = POLLIN},
        };
        poll(sources, ARRAY_LEN(sources), timeout_ms);

        if (sources[1].revents) {
            char events[4096];
            while (read(writes_fd, events, sizeof(events)) > 0)
                continue;
            self->check_logs_at = deadline_in(LOG_CHECK_DELAY_MS);
        }
        struct signalfd_siginfo received;
        while (read(signal_fd, &received, sizeof(received)) > 0)
            if (received.ssi_signo != SIGCHLD)
                return;
        reap_children(self);
    }
}

static int run(struct supervisor *self, const char *dir, struct error *err)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    (void)signal(SIGHUP, SIG_IGN);
    AUTO_CLOSE int signal_fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (signal_fd < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0)
        return error_errno(err, errno, "watch for children");

    struct stack *stack = &self->stack;
    if (settings_load(FOR_SERVICES, err) < 0 || stack_locate(dir, stack, err) < 0 ||
        config_load(stack, err) < 0 || secrets_load(stack, err) < 0)
        return error_failure(err->code);
    /* Keeps out a second stack on this data, even one that sees another /run. */
    AUTO_CLOSE int lock = fs_lock(AT_FDCWD, DIR_PATH(stack, "supervisor.lock"), 0, err);
    if (lock < 0)
        return lock;
    AUTO_CLOSE int logs_fd = logs_open_dir(stack, err);
    if (logs_fd < 0)
        return logs_fd;
    AUTO_CLOSE int writes_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (writes_fd < 0 || inotify_add_watch(writes_fd, DIR_PATH(stack, "logs"), IN_MODIFY) < 0)
        return error_errno(err, errno, "watch the logs (see sysctl fs.inotify)");

    self->logs_fd = logs_fd;
    self->roster = (struct roster){.supervisor = getpid(), .started_unix_ms = clock_unix_ms()};
    publish(self);
    supervise(self, signal_fd, writes_fd);
    roster_stop_units(stack, &self->roster);
    reap_children(self);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 2 || argv[1][0] != '/') {
        (void)fputs("Usage: spaceport-supervisor DIR\n"
                    "Keeps a stack's services running. `spaceport up` starts it.\n",
                    stderr);
        return 2;
    }
    log_init(SUPERVISOR, "info", true);
    static struct supervisor self;
    struct error err;
    if (run(&self, argv[1], &err) < 0) {
        log_error("cannot run", LOG_ERROR(&err));
        return 1;
    }
    return 0;
}
