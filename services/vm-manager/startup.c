/* The guest may never end a command, or never answer. So each is followed by a coroutine of its
 * own, and the caller waits for those with a deadline. */
#include "startup.h"

#include "agent.h"
#include "base/log.h"
#include "base/text.h"

#include <string.h>

#define START_ID "start"
#define TAIL_BYTES 240
/* How long a start command is watched for a failure, if there is no ready command. */
#define GRACE_MS 1000
#define FIRST_PAUSE_MS 100
#define PAUSE_MAX_MS 2000
#define BEGIN_TIMEOUT_MS 30000

#define not_ready(err, ...) error_reason(err, ERR_PRECONDITION, STARTUP_FAILED, __VA_ARGS__)

struct run {
    struct vm *vm;
    struct waitq *changed;
    char id[32];
    Guest__Command command;
    struct coro *coro;

    bool started, ended;
    int result, exit_code;
    struct error err;
    char tail[TAIL_BYTES + 1]; /* of its output */
};

static void keep_tail(char *tail, ProtobufCBinaryData output)
{
    size_t added = MIN(output.len, (size_t)TAIL_BYTES), had = strlen(tail);
    size_t kept = MIN(had, TAIL_BYTES - added);
    memmove(tail, tail + had - kept, kept);
    for (size_t i = output.len - added; i < output.len; i++)
        tail[kept++] = (char)MAX(output.data[i], (uint8_t)' ');
    tail[kept] = '\0';
}

static int take_event(const Guest__ProcessEvent *event, void *arg, UNUSED struct error *err)
{
    struct run *run = arg;
    if (event->kind_case == GUEST__PROCESS_EVENT__KIND_OUTPUT)
        keep_tail(run->tail, event->output->data);
    else if (event->kind_case == GUEST__PROCESS_EVENT__KIND_EXITED)
        run->exit_code = event->exited->code;
    if (!run->started)
        waitq_wake_all(run->changed);
    run->started = true;
    return 0;
}

static void follow(void *arg)
{
    struct run *run = arg;
    Guest__Attach attach = GUEST__ATTACH__INIT;
    attach.process_id = run->id;
    attach.command = &run->command;
    run->result = agent_attach(run->vm, &attach, take_event, run, &run->err);
    run->ended = true;
    waitq_wake_all(run->changed);
}

/* The run has its `vm`, `changed` and `id`. */
static void run_start(struct run *run, char **argv, size_t argc)
{
    guest__command__init(&run->command);
    run->command.argv = argv;
    run->command.n_argv = argc;
    run->coro = coro_start(follow, run);
}

/* Leaves the process running. */
static void run_stop(struct run *run)
{
    coro_stop(take(&run->coro));
}

static bool has_failed(const struct run *run)
{
    return run->ended && (run->result < 0 || run->exit_code != 0);
}

static int explain(struct run *run, const char *what, struct error *err)
{
    text_sanitize(run->tail);
    const char *output = text_trim(run->tail), *lead = *output ? "; its last output: " : "";
    if (!run->ended)
        return not_ready(err, "the %s command is still running%s%s", what, lead, output);
    if (run->result < 0)
        return not_ready(err, "the %s command cannot run: %s", what, run->err.message);
    return not_ready(err, "the %s command exited with %d%s%s", what, run->exit_code, lead, output);
}

/* Waits until `run` has ended, the start command has failed, or the time is up. */
static int await_end(struct run *start, const struct run *run, int64_t deadline, struct error *err)
{
    int result = 0;
    while (result == 0 && !(run && run->ended) && !has_failed(start))
        result = waitq_wait(start->changed, deadline);
    if (result == ERR_CANCELED)
        return wait_error(err, result, "wait for the template to be ready");
    return has_failed(start) ? explain(start, "start", err) : 0;
}

static int poll_ready(struct run *start, const Node__Release *release, struct error *err)
{
    int64_t deadline = deadline_in((int64_t)release->ready_timeout_s * 1000);
    for (int64_t pause_ms = FIRST_PAUSE_MS, attempt = 1;; attempt++) {
        AUTO(run_stop) struct run ready = {.vm = start->vm, .changed = start->changed};
        text_format(ready.id, sizeof(ready.id), "ready-%d", (int)attempt);
        int64_t began_ms = clock_ms();
        run_start(&ready, release->ready, release->n_ready);
        int result = await_end(start, &ready, deadline, err);
        if (result < 0 || (ready.ended && !has_failed(&ready)))
            return result;
        if (ready.result < 0)
            return explain(&ready, "ready", err);

        /* An attempt that is cut short would have nothing to tell. */
        if (deadline_in(pause_ms + clock_ms() - began_ms) >= deadline) {
            explain(&ready, "ready", err);
            return error_wrap(err, "not ready within %u s", release->ready_timeout_s);
        }
        if (await_end(start, NULL, deadline_in(pause_ms), err) < 0)
            return error_failure(err->code);
        pause_ms = MIN(pause_ms + pause_ms / 4, PAUSE_MAX_MS);
    }
}

/* Returns when its process runs, or has failed to. */
static int launch(struct run *start, const Node__Release *release, struct error *err)
{
    run_start(start, release->start, release->n_start);
    int64_t deadline = deadline_in(BEGIN_TIMEOUT_MS);
    int result = 0;
    while (result == 0 && !start->started && !start->ended)
        result = waitq_wait(start->changed, deadline);
    if (result < 0)
        return wait_error(err, result, "begin the start command");
    return has_failed(start) ? explain(start, "start", err) : 0;
}

int startup_configure(struct vm *vm, const Node__Release *release, struct error *err)
{
    Guest__Defaults none = GUEST__DEFAULTS__INIT;
    int result =
        agent_set_defaults(vm, release && release->defaults ? release->defaults : &none, err);
    /* SPACE_IMAGE_DIR may hold an earlier agent, which still serves its images. */
    return result == ERR_UNSUPPORTED && !release ? 0 : result;
}

int startup_await(struct vm *vm, const Node__Release *release, struct error *err)
{
    if (!release || release->n_start + release->n_ready == 0)
        return 0;
    struct waitq changed = {0};
    AUTO(run_stop) struct run start = {.vm = vm, .changed = &changed, .id = START_ID};
    if (release->n_start > 0 && launch(&start, release, err) < 0)
        return error_failure(err->code);
    return release->n_ready > 0 ? poll_ready(&start, release, err)
                                : await_end(&start, &start, deadline_in(GRACE_MS), err);
}

void startup_begin(struct vm *vm, const Node__Release *release)
{
    struct error err;
    struct waitq changed = {0};
    AUTO(run_stop) struct run start = {.vm = vm, .changed = &changed, .id = START_ID};
    if (release && release->n_start > 0 && launch(&start, release, &err) < 0)
        log_warn("a booted sandbox lacks its start command", LOG_TEXT("vm", vm->identity.id),
                 LOG_TEXT("error", error_name(err.code)));
}
