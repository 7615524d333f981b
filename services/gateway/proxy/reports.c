#include "proxy/reports.h"

#include "base/log.h"
#include "base/text.h"
#include "metrics/metrics.h"

#include <string.h>

#define QUEUE_MAX 16384
#define BATCH_MAX 500
#define MERGE_DEPTH 64
#define GATHER_MS 100
#define RETRY_MS 1000
#define SEND_TIMEOUT_MS 10000
#define LAST_TIMEOUT_MS 1000

METRIC_COUNTER(dropped, "space_injection_reports_dropped_total",
               "Refusals that never reached the audit log.");

struct report {
    struct use use;
    struct use_message described;
    Broker__UseReport message;
    char reason[48], grant_id[UUID_SIZE];
};

static struct {
    struct rpc_channel *broker;
    struct coro *sender;
    struct waitq added;
    struct report *queue[QUEUE_MAX];
    size_t count;
    /* The first of the queue, which stay as they are until the broker has them. */
    size_t batch_count;
    char batch_id[UUID_SIZE];
} reports;

void reports_add(const struct use *use, const char *path, const char *reason, uint32_t count,
                 const char *grant_id)
{
    for (size_t i = reports.count;
         !*path && i > reports.batch_count && reports.count - i < MERGE_DEPTH; i--) {
        struct report *other = reports.queue[i - 1];
        if (!other->described.path[0] && use_compare(&other->use, use) == 0 &&
            text_equal(other->reason, reason) && text_equal(other->grant_id, grant_id)) {
            other->message.count += count;
            return;
        }
    }
    if (reports.count == QUEUE_MAX) {
        metric_add(&dropped, count);
        return;
    }
    struct report *report = xmalloc(sizeof(*report));
    use_copy(&report->use, use);
    text_copy(report->reason, sizeof(report->reason), reason);
    text_copy(report->grant_id, sizeof(report->grant_id), grant_id);
    broker__use_report__init(&report->message);
    report->message.use = use_describe(&report->use, path, &report->described);
    report->message.reason = report->reason;
    report->message.count = count;
    report->message.grant_id = report->grant_id;
    report->message.unix_ms = clock_unix_ms();
    reports.queue[reports.count++] = report;
    waitq_wake_all(&reports.added);
}

static void forget_first(size_t count, bool was_delivered)
{
    for (size_t i = 0; i < count; i++) {
        if (!was_delivered)
            metric_add(&dropped, reports.queue[i]->message.count);
        use_free(&reports.queue[i]->use);
        free(reports.queue[i]);
    }
    reports.count -= count;
    reports.batch_count = 0;
    memmove(reports.queue, reports.queue + count, reports.count * sizeof(struct report *));
}

/* Returns false if it is to be tried again. */
static bool send_batch(int64_t deadline)
{
    if (reports.batch_count == 0) {
        reports.batch_count = MIN(reports.count, BATCH_MAX);
        uuid_generate(reports.batch_id);
    }
    Broker__UseReport *messages[BATCH_MAX];
    Broker__UseReportList list = BROKER__USE_REPORT_LIST__INIT;
    for (; list.n_reports < reports.batch_count; list.n_reports++)
        messages[list.n_reports] = &reports.queue[list.n_reports]->message;
    list.reports = messages;
    list.batch_id = reports.batch_id;

    struct error err;
    int result = rpc_call(reports.broker, "ReportUses", &list, NULL, deadline, &err);
    if (result < 0 && result != ERR_INVALID)
        return false;
    if (result < 0)
        log_error("the broker refused a report for the audit log", LOG_ERROR(&err));
    forget_first(reports.batch_count, result == 0);
    return true;
}

static void send_all(UNUSED void *arg)
{
    while (!coro_is_canceled()) {
        if (reports.count == 0)
            waitq_wait(&reports.added, NO_DEADLINE);
        else if ((reports.count >= BATCH_MAX || coro_sleep(GATHER_MS) == 0) &&
                 !send_batch(deadline_in(SEND_TIMEOUT_MS)))
            coro_sleep(RETRY_MS);
    }
}

void reports_start(struct rpc_channel *broker)
{
    reports.broker = broker;
    reports.sender = coro_start(send_all, NULL);
}

void reports_stop(void)
{
    coro_stop(take(&reports.sender));
    int64_t deadline = deadline_in(LAST_TIMEOUT_MS);
    while (reports.count > 0 && send_batch(deadline))
        continue;
    forget_first(reports.count, false);
}
