#include "events.h"

#include "base/log.h"
#include "base/text.h"
#include "broker.pb-c.h"
#include "metrics/metrics.h"

#include <string.h>

#define GATHER_MS 100
#define RETRY_MS 500
#define CALL_TIMEOUT_MS 10000
#define LAST_CALL_TIMEOUT_MS 1000
#define TEXT_MAX_BYTES 512
#define EVENTS_PER_CALL 500
/* Distinct events in a batch. Denials have their own share, so that allowances hide none. */
#define DETAILED_MAX 256
#define SANDBOX_MAX 512
#define BATCH_MAX 8192
#define BUCKETS 1024

METRIC_COUNTER(decisions, "space_egress_decisions_total", "Decisions on what guests have tried.",
               "protocol", "result");
METRIC_COUNTER(losses, "space_egress_events_lost_total",
               "Decisions that were only counted, or that the broker would not take.");

struct entry {
    Broker__Event event; /* first, so that each leads to the other */
    struct entry *next_in_bucket;
    char text[];
};

struct batch {
    Broker__Event **events;
    size_t count, delivered;
    char call_id[UUID_SIZE]; /* of the call that is to deliver the next ones */
};

static struct rpc_channel *broker;
static struct coro *sender;
static struct waitq arrived;
static struct batch gathering, sending;
static uint64_t batch_number;
static struct entry *buckets[BUCKETS];

#define TEXT_FIELDS(event)                                                        \
    {                                                                             \
        &(event)->sandbox_id, &(event)->protocol, &(event)->host, &(event)->rule, \
            &(event)->reason, &(event)->method, &(event)->path, &(event)->message \
    }

/* Copies the text, cut short and made printable. */
static struct entry *entry_new(const Broker__Event *event)
{
    char *const *from[] = TEXT_FIELDS(event);
    size_t size = 0;
    for (size_t i = 0; i < ARRAY_LEN(from); i++)
        size += strnlen(*from[i] ?: "", TEXT_MAX_BYTES) + 1;
    struct entry *entry = xcalloc(1, sizeof(*entry) + size);
    entry->event = *event;

    char **to[] = TEXT_FIELDS(&entry->event);
    char *next = entry->text;
    for (size_t i = 0; i < ARRAY_LEN(from); i++) {
        const char *text = *from[i] ?: "";
        size_t length = strnlen(text, TEXT_MAX_BYTES);
        *to[i] = memcpy(next, text, length);
        text_sanitize(next);
        next += length + 1;
    }
    return entry;
}

static struct entry **bucket_of(const Broker__Event *event)
{
    char *const *fields[] = TEXT_FIELDS(event);
    uint32_t hash = event->port;
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        for (const char *next = *fields[i]; *next; next++)
            hash = hash * 31 + (uint8_t)*next;
    return &buckets[hash % BUCKETS];
}

static bool are_equal(const Broker__Event *a, const Broker__Event *b)
{
    char *const *of_a[] = TEXT_FIELDS(a), *const * of_b[] = TEXT_FIELDS(b);
    for (size_t i = 0; i < ARRAY_LEN(of_a); i++)
        if (!text_equal(*of_a[i], *of_b[i]))
            return false;
    return a->port == b->port && a->allowed == b->allowed;
}

/* Counts the event with an equal one, or else adds it if it may. */
static bool gather(const Broker__Event *event, bool may_add, size_t *added)
{
    AUTO_FREE struct entry *entry = entry_new(event);
    struct entry **bucket = bucket_of(&entry->event);
    for (struct entry *other = *bucket; other; other = other->next_in_bucket) {
        if (are_equal(&other->event, &entry->event)) {
            other->event.count += other->event.count < INT32_MAX;
            return true;
        }
    }
    if (!may_add)
        return false;
    entry->next_in_bucket = *bucket;
    *bucket = entry;
    gathering.events =
        xreallocarray(gathering.events, gathering.count + 1, sizeof(Broker__Event *));
    gathering.events[gathering.count++] = &take(&entry)->event;
    ++*added;
    waitq_wake_all(&arrived);
    return true;
}

void events_add(struct event_source *source, uint16_t port, const struct flow_event *event)
{
    metric_add(&decisions, 1, event->protocol, event->allowed ? "allowed" : "denied");
    if (source->batch != batch_number) {
        source->batch = batch_number;
        source->counts[0] = source->counts[1] = 0;
    }
    size_t *count = &source->counts[event->allowed];
    bool has_room = gathering.count < BATCH_MAX;

    Broker__Event bare = BROKER__EVENT__INIT;
    bare.sandbox_id = source->sandbox_id;
    bare.unix_ms = clock_unix_ms();
    bare.protocol = (char *)event->protocol;
    bare.allowed = event->allowed;
    bare.count = 1;

    Broker__Event brief = bare;
    brief.host = (char *)event->host;
    brief.port = port;
    brief.rule = (char *)event->rule;
    brief.reason = (char *)event->reason;

    Broker__Event whole = brief;
    whole.method = (char *)event->method;
    whole.path = (char *)event->path;
    whole.message = (char *)event->message;
    if (gather(&whole, has_room && *count < DETAILED_MAX, count) ||
        gather(&brief, has_room && *count < SANDBOX_MAX, count))
        return;

    metric_add(&losses, 1);
    bare.reason = "too_many_events";
    bare.message = "decisions came too fast to be recorded one by one";
    gather(&bare, gathering.count < (size_t)2 * BATCH_MAX, count);
}

static void batch_free(struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        free(batch->events[i]);
    free(batch->events);
    *batch = (struct batch){0};
}

/* Delivers the batch that is on its way, or else the one that was being gathered. After a failure,
 * the next attempt repeats the same call. */
static int deliver(int64_t timeout_ms, struct error *err)
{
    if (sending.count == 0) {
        sending = gathering;
        gathering = (struct batch){0};
        memset(buckets, 0, sizeof(buckets));
        batch_number++;
    }
    while (sending.delivered < sending.count) {
        if (!sending.call_id[0])
            uuid_generate(sending.call_id);
        Broker__EventList list = BROKER__EVENT_LIST__INIT;
        list.batch_id = sending.call_id;
        list.events = sending.events + sending.delivered;
        list.n_events = MIN(sending.count - sending.delivered, EVENTS_PER_CALL);
        int result = rpc_call(broker, "RecordEvents", &list, NULL, deadline_in(timeout_ms), err);
        if (result == ERR_CANCELED || error_is_transient(result))
            return result;
        if (result < 0) {
            log_error("the broker refused egress events", LOG_ERROR(err));
            metric_add(&losses, (double)list.n_events);
        }
        sending.delivered += list.n_events;
        sending.call_id[0] = '\0';
    }
    batch_free(&sending);
    return 0;
}

static void run_sender(UNUSED void *arg)
{
    bool failing = false;
    while (!coro_is_canceled()) {
        if (gathering.count == 0 && sending.count == 0) {
            waitq_wait(&arrived, NO_DEADLINE);
        } else if (coro_sleep(failing ? RETRY_MS : GATHER_MS) == 0) {
            struct error err;
            int result = deliver(CALL_TIMEOUT_MS, &err);
            if (result < 0 && result != ERR_CANCELED && !failing)
                log_warn("egress events wait for the broker", LOG_ERROR(&err));
            failing = result < 0;
        }
    }
}

void events_start(struct rpc_channel *channel)
{
    broker = channel;
    metric_add(&losses, 0);
    sender = coro_start(run_sender, NULL);
}

void events_stop(void)
{
    coro_stop(take(&sender));
    bool was_shielded = coro_shield(true);
    struct error err;
    while (sending.count + gathering.count > 0 && deliver(LAST_CALL_TIMEOUT_MS, &err) == 0)
        continue;
    coro_shield(was_shielded);
    batch_free(&sending);
    batch_free(&gathering);
    memset(buckets, 0, sizeof(buckets));
}
