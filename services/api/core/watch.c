#include "core/watch.h"

#include "base/text.h"
#include "core/idle.h"
#include "core/watch_call.h"
#include "metrics/metrics.h"
#include "queue/queue.h"
#include "settings/settings.h"

#define RETRY_MS 200
#define SLEEP_RECHECK_MS 10000
/* Far above what an agent sends. */
#define EVENTS_MAX 4096

METRIC_GAUGE(open_watches, "space_api_file_watches", "Open file watches.");
METRIC_COUNTER(file_events, "space_api_file_events_total", "Events that file watches have had.");
METRIC_COUNTER(restarts, "space_api_file_watch_restarts_total",
               "Times that a file watch may have missed events, by cause.", "cause");

struct watch {
    const struct grant *grant;
    Guest__Request request;
    struct channel *channel; /* NULL while the sandbox is away */
    Guest__Reply *reply;
    struct idle_hold hold;

    /* As the database last showed them. */
    enum readiness readiness;
    char state[24], node_id[UUID_SIZE];
    int64_t generation;
};

/* If the database does not answer, what it last showed stands. */
static void refresh(struct watch *watch)
{
    AUTO_ROWS PGresult *rows = NULL;
    struct error ignored;
    int r = core_query("SELECT state, generation, node_id, readiness(b) AS readiness "
                       "FROM sandboxes b WHERE id = $1",
                       DB_ARGS(watch->grant->sandbox_id), &rows, &ignored);
    if (r == 0) {
        watch->readiness = READINESS_ENDED;
        text_copy(watch->state, sizeof(watch->state), "deleted");
    } else if (r > 0) {
        watch->readiness =
            idle_take_readiness(watch->grant->sandbox_id, db_text(rows, 0, "readiness"));
        text_copy(watch->state, sizeof(watch->state), db_text(rows, 0, "state"));
        text_copy(watch->node_id, sizeof(watch->node_id), db_text(rows, 0, "node_id") ?: "");
        watch->generation = db_int(rows, 0, "generation");
    }
}

static void disconnect(struct watch *watch)
{
    channel_close(take(&watch->channel));
    idle_hold_release(&watch->hold);
}

static int receive(struct watch *watch, int64_t deadline, struct error *err)
{
    message_free(take(&watch->reply));
    int r = channel_receive(watch->channel, &watch->reply, deadline, err);
    if (r == ERR_CLOSED || r == ERR_TIMEOUT)
        r = error_reason(err, ERR_UNAVAILABLE, REASON_NODE_AWAY,
                         "the sandbox's agent does not answer the watch");
    if (r == 0 && (!watch_reply_is(watch->reply, GUEST__WATCH_REPLY__KIND_EVENTS) ||
                   watch->reply->watch->events->n_events > EVENTS_MAX))
        r = watch_nonsense(err);
    if (r < 0)
        disconnect(watch);
    return r;
}

static int connect_by(typeof(channel_open) *open, struct watch *watch, struct error *err)
{
    const struct grant *grant = watch->grant;
    int r = open(grant->org_id, grant->sandbox_id, &watch->request, &watch->channel, err);
    if (r < 0)
        return r;
    idle_hold_take(&watch->hold, grant->sandbox_id);
    return receive(watch, deadline_in(WATCH_START_TIMEOUT_MS), err);
}

int watch_open(const struct grant *grant, const Guest__WatchCall *call, struct watch **ret,
               struct error *err)
{
    AUTO(watch_close) struct watch *watch = xmalloc(sizeof(*watch));
    *watch = (struct watch){grant, watch_request(call), .generation = grant->generation};
    text_copy(watch->node_id, sizeof(watch->node_id), grant->node_id);
    metric_add(&open_watches, 1);
    int r = connect_by(channel_open, watch, err);
    if (r == 0)
        *ret = take(&watch);
    return r;
}

void watch_close(struct watch **pointer)
{
    struct watch *watch = take(pointer);
    if (!watch)
        return;
    disconnect(watch);
    message_free(watch->reply);
    free(watch);
    metric_add(&open_watches, -1);
}

/* An open watch wakes nothing, or no suspend would last. Its patience runs out only while the
 * sandbox should be running. */
static int reconnect(struct watch *watch, struct error *err)
{
    AUTO_WATCH struct queue_watch *changes =
        queue_watch_start(core.queue, watch->grant->sandbox_id);
    int64_t give_up = NO_DEADLINE;
    /* Without a pause, a guest that hangs up at once would keep us spinning. */
    while (coro_sleep(RETRY_MS) == 0) {
        refresh(watch);
        if (watch->readiness == READINESS_ENDED)
            return error_failure(core_not_running(err, watch->state));
        if (watch->readiness != READINESS_RUNNING) {
            give_up = NO_DEADLINE;
            queue_watch_wait(changes, deadline_in(SLEEP_RECHECK_MS));
            continue;
        }
        give_up = MIN(give_up, deadline_in(settings.api_reconnect_s * 1000));
        /* The agent may count our earlier connection for a moment longer. */
        int r = connect_by(channel_reopen, watch, err);
        if ((r != ERR_UNAVAILABLE && r != ERR_CONFLICT && r != ERR_LIMIT) || clock_ms() >= give_up)
            return r;
    }
    return wait_error(err, ERR_CANCELED, "wait for the sandbox");
}

int watch_next(struct watch *watch, struct watch_news *ret, struct error *err)
{
    struct watch_news news = {.node_id = watch->node_id};
    int r = watch->channel ? receive(watch, NO_DEADLINE, err) : 1;
    if (r == 0) {
        news.events = watch->reply->watch->events;
        metric_add(&file_events, (double)news.events->n_events);
        metric_add(&restarts, news.events->lost, "overflow");
    } else if (r == ERR_UNAVAILABLE) {
        refresh(watch);
        if (watch->readiness == READINESS_ENDED)
            return error_failure(core_not_running(err, watch->state));
        news.kind = WATCH_RECONNECTING;
        news.is_planned = watch->readiness != READINESS_RUNNING;
    } else if (r < 0 || reconnect(watch, err) < 0) {
        return error_failure(err->code);
    } else {
        news.kind = WATCH_RECONNECTED;
        metric_add(&restarts, 1, "reconnect");
        session_note(watch->grant->id, SESSION_RECONNECTED);
    }
    news.generation = watch->generation;
    *ret = news;
    return 0;
}
