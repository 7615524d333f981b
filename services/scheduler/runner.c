#include "runner.h"

#include "base/log.h"
#include "base/text.h"
#include "metrics/metrics.h"
#include "scheduler.h"
#include "settings/settings.h"
#include "state_machine.h"
#include "steps.h"

#define SCAN_PERIOD_MS 1000
/* Beyond this, work waits in PostgreSQL for a later scan. */
#define WORKERS_MAX 512

METRIC_HISTOGRAM(attempt_seconds, "space_operation_seconds",
                 "Attempts at operations, by verb and by how they ended.", "verb", "outcome");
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

static void keep_lease(void *operation)
{
    struct error err;
    while (coro_sleep(LEASE_MS / 4) == 0 && operation_renew(operation, &err) != ERR_STALE)
        continue;
}

static int run_step(struct operation *operation, const struct transition *transition,
                    struct error *err)
{
    if (!transition->during)
        return 0;
    if (!text_equal(operation->sandbox_state, transition->during)) {
        int result = operation_enter_state(operation, transition->during, err);
        if (result < 0)
            return result;
        queue_publish(scheduler.queue, operation->sandbox_id);
    }
    struct coro *keeper = coro_start(keep_lease, operation);
    int result = step_run(operation, err);
    coro_stop(keeper);
    return result;
}

/* The operation's next state. `transition` is NULL if the verb did not apply. */
static const char *outcome_of(const struct operation *operation,
                              const struct transition *transition, int result)
{
    if (result == 0)
        return "succeeded";
    if (!transition)
        return "failed";
    if (!transition->on_failure)
        return "queued";
    if (!error_is_transient(result) && result != ERR_STALE)
        return "failed";
    return operation->age_ms < settings.operation_timeout_s * 1000 ? "queued" : "expired";
}

/* Returns whether another operation is waiting, or an error of the bookkeeping itself. */
static int run_operation(struct operation *operation, struct error *err)
{
    int64_t start_us = clock_us();
    struct error cause;
    const struct transition *transition = NULL;
    int result = transition_find(operation->verb, operation->sandbox_state, &transition, &cause)
                     ?: run_step(operation, transition, &cause);
    const char *outcome = outcome_of(operation, transition, result);
    const char *sandbox_state = !transition   ? operation->sandbox_state
                                : result == 0 ? transition->to
                                              : transition->on_failure;

    /* Also while stopping, so that the next scheduler need not wait out the lease. */
    bool shielded = coro_shield(true);
    int more = text_equal(outcome, "queued") ? operation_requeue(operation, &cause, err)
                                             : operation_finish(operation, outcome, sandbox_state,
                                                                result ? &cause : NULL, err);
    coro_shield(shielded);
    queue_publish(scheduler.queue, operation->sandbox_id);

    metric_since(&attempt_seconds, start_us, transition ? transition->verb : "refused", outcome);
    log_at(result == 0 ? LOG_LEVEL_INFO : LOG_LEVEL_WARN, "operation",
           LOG_TEXT("operation", operation->id), LOG_TEXT("verb", operation->verb),
           LOG_TEXT("sandbox", operation->sandbox_id), LOG_TEXT("outcome", outcome),
           LOG_INT("attempt", operation->attempt), LOG_INT("took_us", clock_us() - start_us),
           LOG_TEXT(result == 0 ? NULL : "error", cause.message));
    return more;
}

static void work(void *arg)
{
    AUTO_FREE struct worker *worker = arg;
    metric_add(&worker_count, 1);
    while (worker->look_again && !coro_is_canceled()) {
        worker->look_again = false;
        char node_id[UUID_SIZE];
        text_copy(node_id, sizeof(node_id), scheduler.node_id);

        struct error err;
        AUTO(operation_free) struct operation operation = {0};
        int result =
            operation_claim(worker->sandbox_id, node_id[0] ? node_id : NULL, &operation, &err);
        if (result > 0)
            result = run_operation(&operation, &err);
        if (result < 0 && result != ERR_CANCELED)
            log_warn("an operation is left for a later scan",
                     LOG_TEXT("sandbox", worker->sandbox_id), LOG_ERROR(&err));
        worker->look_again |= result > 0;
    }
    LIST_REMOVE(worker, link);
    metric_add(&worker_count, -1);
}

static void look_at(const char *sandbox_id, UNUSED void *arg)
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
        look_at(db_text(rows, i, "sandbox_id"), NULL);
}

static void keep_scanning(UNUSED void *arg)
{
    while (coro_sleep(SCAN_PERIOD_MS) == 0)
        scan();
}

static void consume(UNUSED void *arg)
{
    queue_consume(scheduler.queue, look_at, NULL);
}

void runner_node_is_back(void)
{
    struct error ignored;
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
