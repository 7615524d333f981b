#include "core/tail.h"

#include "base/text.h"
#include "core/idle.h"
#include "core/node.h"
#include "queue/queue.h"
#include "settings/settings.h"

#define RETRY_MS 200
#define RECHECK_MS 1000

struct tail {
    struct tap_request request;
    char *address;
    int64_t history;
    struct idle_hold hold;
    struct tap *tap; /* NULL while the sandbox is away */
    bool has_tried, has_started;
    Guest__ProcessEvent start;

    /* While it is away: when patience ends, if it stays as it is. */
    enum readiness readiness;
    int64_t give_up;
};

int tail_open(const struct tap_request *request, int64_t history, struct tail **ret,
              struct error *err)
{
    if (core_stream_enter(err) < 0)
        return error_failure(err->code);
    struct tail *tail = xmalloc(sizeof(*tail));
    *tail = (struct tail){.request = *request, .history = history, .give_up = NO_DEADLINE};
    tail->address = request->node_address ? xstrdup(request->node_address) : NULL;
    idle_hold_take(&tail->hold, request->sandbox_id);
    *ret = tail;
    return 0;
}

void tail_close(struct tail **pointer)
{
    AUTO_FREE struct tail *tail = take(pointer);
    if (!tail)
        return;
    tap_close(tail->tap);
    idle_hold_release(&tail->hold);
    free(tail->address);
    core_stream_leave();
}

void tail_let_go(struct tail *tail)
{
    tap_close(take(&tail->tap));
}

static int64_t patience_ms(enum readiness readiness)
{
    return readiness == READINESS_ASLEEP ? TAIL_SLEEP_MAX_MS : settings.api_reconnect_s * 1000;
}

/* If the database does not answer, what it last showed stands. */
static int look(struct tail *tail, struct error *err)
{
    const char *sandbox_id = tail->request.sandbox_id;
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query("SELECT s.state, s.history, readiness(s) AS readiness, n.route AS address "
                       "FROM sandboxes s LEFT JOIN nodes n ON n.id = s.node_id WHERE s.id = $1",
                       DB_ARGS(sandbox_id), &rows, err);
    if (r == 0)
        return error_failure(core_not_running(err, "deleted"));
    enum readiness readiness =
        r < 0 ? tail->readiness : idle_take_readiness(sandbox_id, db_text(rows, 0, "readiness"));
    /* However long it takes to save, a sleep starts when that is done. */
    bool is_saving = r > 0 && text_equal(db_text(rows, 0, "state"), "suspending");
    if (is_saving || readiness != tail->readiness || tail->give_up == NO_DEADLINE)
        tail->give_up = deadline_in(patience_ms(readiness));
    tail->readiness = readiness;
    bool is_late = readiness != READINESS_RUNNING && clock_ms() >= tail->give_up;
    if (r < 0)
        return is_late ? r : 0;

    const char *state = db_text(rows, 0, "state"), *address = db_text(rows, 0, "address");
    if (is_late && readiness == READINESS_COMING)
        return error_failure(core_not_ready(err, state));
    if (is_late || readiness == READINESS_ENDED)
        return error_failure(core_not_running(err, state));
    if (db_int(rows, 0, "history") != tail->history)
        return error_set(err, ERR_PRECONDITION, "the sandbox was rolled back or started anew");
    free(tail->address);
    tail->address = address ? xstrdup(address) : NULL;
    return 0;
}

static int attach(struct tail *tail, struct error *err)
{
    if (!tail->address)
        return error_set(err, ERR_UNAVAILABLE, "the sandbox's node is unknown");
    tail->request.node_address = tail->address;
    const Guest__Started *started = NULL;
    int r = tap_open(&tail->request, &tail->tap, err) ?: tap_await_start(tail->tap, &started, err);
    if (r < 0) {
        tap_close(take(&tail->tap));
        return r;
    }
    guest__process_event__init(&tail->start);
    tail->start.kind_case = GUEST__PROCESS_EVENT__KIND_STARTED;
    tail->start.started = (Guest__Started *)started;
    tail->request.command = NULL;
    tail->give_up = NO_DEADLINE;
    return 0;
}

/* Returns 1 once it is attached, and 0 at the deadline. It wakes nothing. */
static int attach_by(struct tail *tail, int64_t deadline, struct error *err)
{
    for (;; tail->has_tried = true) {
        AUTO_WATCH struct queue_watch *watch = NULL;
        if (tail->has_tried) {
            if (clock_ms() >= deadline)
                return 0;
            /* Without a pause, a guest that hangs up at once would keep us spinning. */
            if (coro_sleep(RETRY_MS) < 0)
                return wait_error(err, ERR_CANCELED, "attach");
            watch = queue_watch_start(core.queue, tail->request.sandbox_id);
            if (look(tail, err) < 0)
                return error_failure(err->code);
        }
        if (tail->readiness != READINESS_RUNNING)
            queue_watch_wait(watch, MIN(deadline, deadline_in(RECHECK_MS)));
        else if (attach(tail, err) == 0)
            return 1;
        else if (!tap_is_worth_retrying(err) || clock_ms() >= tail->give_up)
            return error_failure(node_error(err));
    }
}

static int check_order(struct tail *tail, const Guest__ProcessEvent *event, struct error *err)
{
    uint64_t *after_seq = &tail->request.after_seq;
    if (event->kind_case == GUEST__PROCESS_EVENT__KIND_OUTPUT && event->output->seq > *after_seq)
        *after_seq = event->output->seq;
    else if (event->kind_case == GUEST__PROCESS_EVENT__KIND_GAP && event->gap->next_seq > 0)
        *after_seq = event->gap->next_seq - 1;
    else if (event->kind_case != GUEST__PROCESS_EVENT__KIND_EXITED)
        return error_set(err, ERR_PROTOCOL, "the sandbox sent events out of order");
    return 1;
}

int tail_next(struct tail *tail, const Guest__ProcessEvent **ret, int64_t deadline,
              struct error *err)
{
    for (;;) {
        if (!tail->tap) {
            int r = attach_by(tail, deadline, err);
            if (r <= 0)
                return r;
            bool is_first = !tail->has_started;
            tail->has_tried = tail->has_started = true;
            /* A new connection's first receipt may have confirmed all that was left. */
            *ret = is_first ? &tail->start : NULL;
            if (is_first || tail->request.input)
                return 1;
        }
        int r = tap_read(tail->tap, ret, deadline, err);
        if (r >= 0)
            return r > 0 && *ret ? check_order(tail, *ret, err) : r;
        tap_close(take(&tail->tap));
        if (!tap_is_worth_retrying(err))
            return error_failure(node_error(err));
    }
}
