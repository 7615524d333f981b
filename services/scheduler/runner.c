#include "runner.h"

#include "attempt.h"
#include "base/log.h"
#include "base/text.h"
#include "base/trace.h"
#include "builds/builds.h"
#include "metrics/metrics.h"
#include "nodes.h"
#include "pools.h"
#include "scheduler.h"

#define SCAN_PERIOD_MS 1000
/* Beyond this, work waits in PostgreSQL for a later scan. */
#define WORKERS_MAX 512

METRIC_GAUGE(worker_count, "space_operations_running", "Sandboxes whose operations are being run.");

struct worker {
    char sandbox_id[UUID_SIZE];
    bool look_again;
    LIST_ENTRY(worker) link;
};

static struct {
    LIST_HEAD(, worker) workers;
    struct group working, sources;
} runner;

static void work(void *arg)
{
    AUTO_FREE struct worker *worker = arg;
    metric_add(&worker_count, 1);
    while (worker->look_again && !coro_is_canceled()) {
        worker->look_again = false;
        struct error err;
        AUTO(operation_free) struct operation operation = {0};
        int result = operation_claim(worker->sandbox_id, &operation, &err);
        if (result > 0)
            result = attempt_run(&operation, &err);
        if (result < 0 && result != ERR_CANCELED)
            log_warn("an operation is left for a later scan",
                     LOG_TEXT("sandbox", worker->sandbox_id), LOG_ERROR(&err));
        worker->look_again |= result > 0;
        trace_end();
    }
    LIST_REMOVE(worker, link);
    metric_add(&worker_count, -1);
}

void runner_look_at(const char *sandbox_id)
{
    struct worker *worker;
    LIST_FOREACH(worker, &runner.workers, link) {
        if (text_equal(worker->sandbox_id, sandbox_id)) {
            worker->look_again = true;
            return;
        }
    }
    if (runner.working.count >= WORKERS_MAX)
        return;
    worker = xcalloc(1, sizeof(*worker));
    text_copy(worker->sandbox_id, sizeof(worker->sandbox_id), sandbox_id);
    worker->look_again = true;
    LIST_INSERT_HEAD(&runner.workers, worker, link);
    group_spawn(&runner.working, work, worker);
}

static void scan(void)
{
    static const char sql[] =
        "SELECT sandbox_id FROM operations o "
        "WHERE completed_at IS NULL AND (held_until IS NULL OR held_until <= now())"
        "  AND NOT EXISTS (SELECT FROM operations WHERE sandbox_id = o.sandbox_id"
        "                  AND completed_at IS NULL AND position < o.position) "
        "ORDER BY position LIMIT $1";
    struct error err;
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(scheduler.db, sql, DB_ARGS(DB_INT(WORKERS_MAX)), &rows, &err);
    if (count < 0 && !error_is_transient(count))
        log_error("cannot scan for operations", LOG_ERROR(&err));
    for (int i = 0; i < count; i++)
        runner_look_at(db_text(rows, i, "sandbox_id"));
}

static void keep_scanning(UNUSED void *arg)
{
    while (coro_sleep(SCAN_PERIOD_MS) == 0)
        scan();
}

static void take_message(const char *sandbox_id, UNUSED void *arg)
{
    if (text_equal(sandbox_id, QUEUE_BUILDS))
        builds_look();
    else
        runner_look_at(sandbox_id);
}

static void consume(UNUSED void *arg)
{
    queue_consume(scheduler.queue, take_message, NULL);
}

void runner_node_is_back(void)
{
    struct error ignored;
    /* A stack that is starting need not wait for the chore. */
    if (!nodes_are_many())
        pools_sync(&ignored);
    db_query(
        scheduler.db,
        "UPDATE operations SET held_until = NULL WHERE completed_at IS NULL AND state = 'queued'",
        DB_NO_ARGS, NULL, &ignored);
    scan();
}

void runner_start(void)
{
    group_spawn(&runner.sources, consume, NULL);
    group_spawn(&runner.sources, keep_scanning, NULL);
}

void runner_stop(void)
{
    group_stop(&runner.sources);
    group_stop(&runner.working);
}
