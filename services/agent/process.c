/* Each process has two pumps, coroutines that move its stdout and stderr into its log. When the
 * process is collected, what its pipes hold at that moment goes into the log, and the pumps are cut
 * loose: they discard whatever its descendants write, until the last of those closes the pipe. */
#include "process.h"

#include "cgroup.h"
#include "usage.h"
#include "used_ids.h"

#include "base/text.h"
#include "guest/link.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define THAW_TIMEOUT_MS 30000
#define TIMEOUT_MAX_MS (INT64_C(1) << 42)
#define EXIT_CODE_TIMED_OUT 124
#define EXIT_CODE_SIGNAL_BASE 128
/* A person waits for a terminal's lead to be shown before Ctrl-C seems to act. */
#define TERMINAL_LEAD_BYTES KIB(64)
/* More than a terminal's buffers hold. */
#define TERMINAL_PENDING_MAX_BYTES ((int)KIB(256))

struct pump {
    struct process *process; /* NULL once it has finished */
    int fd;
    bool is_stderr;
};

/* Enforces a timeout. */
struct watch {
    struct process *process; /* NULL once it has finished */
    int64_t deadline;
    struct waitq finished;
};

static struct {
    /* The finished ones are in the order of their ends. */
    TAILQ_HEAD(, process) processes;
    size_t size_bytes, budget_bytes;
    struct used_ids used_ids;
    struct waitq start_ended;
    struct group coroutines;
} table;

/* Nothing yields while it is in use. */
static uint8_t scratch[GUEST_OUTPUT_MAX_BYTES];

static bool is_listed(const struct process *process)
{
    return *process->id;
}

static void destroy(struct process *process)
{
    table.size_bytes -= process->description_bytes + output_log_size(&process->log);
    TAILQ_REMOVE(&table.processes, process, link);
    output_log_free(&process->log);
    console_release(process->console);
    strings_free(process->argv);
    free(process->id);
    free(process->cwd);
    free(process->user);
    free(process->tag);
    free(process->note);
    free(process);
}

/* The process that finished first among those that have no reader, nor had one lately. */
static struct process *oldest_evictable(int64_t grace_ended_by)
{
    struct process *process;
    TAILQ_FOREACH(process, &table.processes, link) {
        if (process->state == PROCESS_FINISHED && !output_log_has_readers(&process->log) &&
            output_log_grace_end(&process->log) <= grace_ended_by)
            return process;
    }
    return NULL;
}

static bool trim_largest_log(int64_t now_ms)
{
    struct output_log *largest = NULL;
    struct process *process;
    TAILQ_FOREACH(process, &table.processes, link) {
        if ((!largest || output_log_size(&process->log) > output_log_size(largest)) &&
            output_log_can_drop(&process->log, now_ms))
            largest = &process->log;
    }
    if (!largest)
        return false;

    size_t size = output_log_size(largest);
    output_log_trim(largest, size - MIN(size, GUEST_OUTPUT_MAX_BYTES), now_ms);
    table.size_bytes -= size - output_log_size(largest);
    return true;
}

/* Gives up, in this order: finished records that nobody is reading, the history of the largest
 * logs, and finished records whose reader might yet come back. */
static void keep_to_budget(int64_t now_ms)
{
    while (table.size_bytes > table.budget_bytes) {
        struct process *victim = oldest_evictable(now_ms);
        if (!victim && trim_largest_log(now_ms))
            continue;
        if (!victim)
            victim = oldest_evictable(NO_DEADLINE);
        if (!victim)
            return;
        destroy(victim);
    }
}

/* Moves one record from the pipe to the log. Returns what read() did. */
static ssize_t pump_once(struct pump *pump, size_t max_bytes)
{
    ssize_t length = read(pump->fd, scratch, MIN(max_bytes, sizeof(scratch)));
    struct process *process = pump->process;
    if (length <= 0 || !process)
        return length;

    int64_t now_ms = clock_ms();
    table.size_bytes -= output_log_size(&process->log);
    output_log_append(&process->log, pump->is_stderr, scratch, (size_t)length, now_ms);
    table.size_bytes += output_log_size(&process->log);
    keep_to_budget(now_ms);
    waitq_wake_all(&process->news);
    return length;
}

static int pump_wait_for_room(struct pump *pump)
{
    while (pump->process) {
        const struct output_log *log = &pump->process->log;
        /* Over the budget all that is left is unread, so each process gets one record at a time. */
        size_t lead_bytes = table.size_bytes > table.budget_bytes         ? 1
                            : console_is_terminal(pump->process->console) ? TERMINAL_LEAD_BYTES
                                                                          : OUTPUT_LEAD_BYTES;
        int64_t now_ms = clock_ms();
        if (output_log_has_room(log, lead_bytes, now_ms))
            break;
        int64_t grace_end = output_log_grace_end(log);
        if (waitq_wait(&pump->process->room, grace_end > now_ms ? grace_end : NO_DEADLINE) ==
            ERR_CANCELED)
            return ERR_CANCELED;
    }
    return 0;
}

static void pump_run(void *arg)
{
    struct pump *pump = arg;
    while (coro_wait_fd(pump->fd, WAIT_READ, NO_DEADLINE) == 0 && pump_wait_for_room(pump) == 0) {
        ssize_t length = pump_once(pump, SIZE_MAX);
        if (length == 0 || (length < 0 && errno != EAGAIN))
            break;
    }
    if (pump->process)
        pump->process->pumps[pump->is_stderr] = NULL;
    close(pump->fd);
    free(pump);
}

static void pump_cut_loose(struct pump *pump)
{
    /* Only what is there now: a descendant may go on writing for ever. */
    int pending = 0;
    if (console_is_terminal(pump->process->console))
        pending = TERMINAL_PENDING_MAX_BYTES; /* FIONREAD counts only the last of its buffers */
    else
        ioctl(pump->fd, FIONREAD, &pending);
    for (ssize_t length; pending > 0 && (length = pump_once(pump, (size_t)pending)) > 0;)
        pending -= (int)length;
    pump->process = NULL;
}

static void watch_run(void *arg)
{
    struct watch *watch = arg;
    int waited = watch->process ? waitq_wait(&watch->finished, watch->deadline) : 0;
    if (watch->process) {
        watch->process->watch = NULL;
        if (waited == ERR_TIMEOUT) {
            watch->process->timed_out = true;
            process_kill_tree(watch->process);
        }
    }
    free(watch);
}

static Guest__Exit describe_exit(const struct process *process)
{
    Guest__Exit exit = GUEST__EXIT__INIT;
    exit.ended_unix_ms = clock_unix_ms();
    if (!WIFSIGNALED(process->wait_status)) {
        exit.status = GUEST__EXIT_STATUS__EXIT_STATUS_EXITED;
        exit.code = WEXITSTATUS(process->wait_status);
    } else {
        exit.status = GUEST__EXIT_STATUS__EXIT_STATUS_SIGNALED;
        exit.signal = WTERMSIG(process->wait_status);
        exit.code = EXIT_CODE_SIGNAL_BASE + exit.signal;
    }
    /* A shell may outlive its killed child by long enough to exit by itself. */
    if (process->timed_out) {
        exit.status = GUEST__EXIT_STATUS__EXIT_STATUS_TIMED_OUT;
        exit.code = EXIT_CODE_TIMED_OUT;
    }
    usage_explain_exit(process->child.cgroup, &exit);
    return exit;
}

static void finish(struct process *process)
{
    for (size_t i = 0; i < ARRAY_LEN(process->pumps); i++) {
        if (process->pumps[i])
            pump_cut_loose(take(&process->pumps[i]));
    }
    if (process->watch) {
        process->watch->process = NULL;
        waitq_wake_all(&take(&process->watch)->finished);
    }
    console_end(process->console);
    process->exit = describe_exit(process);
    process->state = PROCESS_FINISHED;
    cgroup_release(process->child.cgroup);

    TAILQ_REMOVE(&table.processes, process, link);
    TAILQ_INSERT_TAIL(&table.processes, process, link);
    waitq_wake_all(&process->news);
    waitq_wake_all(&process->room);
}

static void destroy_if_unwanted(struct process *process)
{
    if (!is_listed(process) && process->state == PROCESS_FINISHED &&
        !output_log_has_readers(&process->log))
        destroy(process);
}

static void child_ended(pid_t pid, int status)
{
    struct process *process;
    TAILQ_FOREACH(process, &table.processes, link) {
        if (process->child.pid != pid || process->collected)
            continue;
        process->collected = true;
        process->wait_status = status;
        if (process->state == PROCESS_RUNNING) {
            finish(process);
            destroy_if_unwanted(process);
        }
        return;
    }
}

static void collect_children(UNUSED void *arg)
{
    child_collect_all(child_ended);
}

size_t process_budget_for(uint64_t memory_bytes)
{
    return MIN(MAX(memory_bytes / 16, OUTPUT_LOG_MAX_BYTES + OUTPUT_LEAD_BYTES), MIB(256));
}

void process_table_open(size_t budget_bytes)
{
    TAILQ_INIT(&table.processes);
    table.budget_bytes = budget_bytes;
    table.coroutines = (struct group){0};
    group_spawn(&table.coroutines, collect_children, NULL);
}

void process_table_close(void)
{
    group_stop(&table.coroutines);
    for (struct process *process = TAILQ_FIRST(&table.processes), *next; process; process = next) {
        next = TAILQ_NEXT(process, link);
        destroy(process);
    }
    used_ids_free(&table.used_ids);
}

static struct process *look_up(const char *id)
{
    struct process *process;
    TAILQ_FOREACH(process, &table.processes, link) {
        if (is_listed(process) && text_equal(process->id, id))
            return process;
    }
    return NULL;
}

int process_find(const char *id, struct process **ret, struct error *err)
{
    struct process *process;
    while ((process = look_up(id)) && process->state == PROCESS_STARTING) {
        int waited = waitq_wait(&table.start_ended, NO_DEADLINE);
        if (waited < 0)
            return wait_error(err, waited, "wait for the process to start");
    }
    if (!process && used_ids_has(&table.used_ids, id))
        return error_set(err, ERR_NOT_FOUND, "the process has finished, and is no longer retained");
    if (!process)
        return error_set(err, ERR_NOT_FOUND, "no such process");
    *ret = process;
    return 0;
}

static void follow(struct process *process, uint64_t timeout_ms)
{
    for (size_t i = 0; i < ARRAY_LEN(process->pumps); i++) {
        if (process->child.output_fds[i] < 0)
            continue;
        process->pumps[i] = xmalloc(sizeof(struct pump));
        *process->pumps[i] = (struct pump){process, take_fd(&process->child.output_fds[i]), i == 1};
        group_spawn(&table.coroutines, pump_run, process->pumps[i]);
    }
    if (timeout_ms > 0) {
        process->watch = xcalloc(1, sizeof(*process->watch));
        process->watch->process = process;
        process->watch->deadline = deadline_in((int64_t)MIN(timeout_ms, TIMEOUT_MAX_MS));
        group_spawn(&table.coroutines, watch_run, process->watch);
    }
}

static int start(const char *id, const Guest__Command *command, struct process **ret,
                 struct error *err)
{
    AUTO(launch_free) struct launch launch = {0};
    if (launch_prepare(command, &launch, err) < 0)
        return err->code;

    struct process *process = xcalloc(1, sizeof(*process));
    process->id = xstrdup(id);
    process->child.input_fd = process->child.terminal_fd = -1;
    output_log_init(&process->log);
    TAILQ_INSERT_TAIL(&table.processes, process, link);
    int result = child_start(&launch, &process->child, err);
    waitq_wake_all(&table.start_ended);
    if (result < 0) {
        destroy(process);
        return result;
    }

    process->console = console_new(&process->child, command->console);
    process->argv = take(&launch.argv);
    process->argc = command->n_argv;
    process->cwd = take(&launch.cwd);
    process->user = take(&launch.account.name);
    process->tag = xstrdup(command->tag);
    process->note = xstrdup(command->note);
    process->description_bytes =
        sizeof(*process) + strlen(process->cwd) + strlen(process->tag) + strlen(process->note);
    for (size_t i = 0; i < process->argc; i++)
        process->description_bytes += strlen(process->argv[i]) + 4 * sizeof(char *);
    table.size_bytes += process->description_bytes;
    keep_to_budget(clock_ms());

    process->state = PROCESS_RUNNING;
    follow(process, command->timeout_ms);
    if (process->collected)
        finish(process);
    *ret = process;
    return 0;
}

static size_t count_listed(bool finished_too)
{
    size_t count = 0;
    const struct process *process;
    TAILQ_FOREACH(process, &table.processes, link)
        count += is_listed(process) && (finished_too || process->state != PROCESS_FINISHED);
    return count;
}

int process_start(const char *id, const Guest__Command *command, struct process **ret,
                  struct error *err)
{
    /* Until nothing has yielded between finding that the id is new and starting it. */
    do {
        if (cgroup_wait_thawed(deadline_in(THAW_TIMEOUT_MS), err) < 0)
            return err->code;
        if (!look_up(id) && !used_ids_has(&table.used_ids, id))
            break;
        int found = process_find(id, ret, err);
        if (found != ERR_NOT_FOUND || used_ids_has(&table.used_ids, id))
            return found;
    } while (true);

    if (count_listed(false) >= PROCESS_COUNT_MAX)
        return error_set(err, ERR_LIMIT, "the sandbox already runs %d commands", PROCESS_COUNT_MAX);
    if (start(id, command, ret, err) < 0)
        return err->code;
    used_ids_add(&table.used_ids, id);

    struct process *victim;
    while (count_listed(true) > PROCESS_COUNT_MAX && (victim = oldest_evictable(NO_DEADLINE)) &&
           victim != *ret)
        destroy(victim);
    return 0;
}

int process_attach(const Guest__Attach *call, struct process **ret, struct error *err)
{
    if (!*call->process_id || strlen(call->process_id) > PROCESS_ID_MAX_BYTES)
        return error_set(err, ERR_INVALID, "a process id has 1 to %d bytes", PROCESS_ID_MAX_BYTES);
    return call->command ? process_start(call->process_id, call->command, ret, err)
                         : process_find(call->process_id, ret, err);
}

int process_start_unlisted(const Guest__Command *command, struct process **ret, struct error *err)
{
    return start("", command, ret, err);
}

const struct process *process_next_running(const char *after_id)
{
    const struct process *next = NULL, *process;
    TAILQ_FOREACH(process, &table.processes, link) {
        if (process->state == PROCESS_RUNNING && strcmp(process->id, after_id) > 0 &&
            (!next || strcmp(process->id, next->id) < 0))
            next = process;
    }
    return next;
}

void process_note_progress(struct process *process)
{
    waitq_wake_all(&process->room);
}

void process_leave(struct process *process, struct output_reader *reader)
{
    output_log_leave(&process->log, reader, clock_ms());
    /* A pump that waits must learn when the grace period ends. */
    waitq_wake_all(&process->room);
    destroy_if_unwanted(process);
}

void process_signal(struct process *process, int signal)
{
    if (!process->collected)
        child_signal(&process->child, signal);
}

void process_kill_tree(struct process *process)
{
    cgroup_kill(process->child.cgroup);
    /* Root can leave its cgroup. */
    process_signal(process, SIGKILL);
}
