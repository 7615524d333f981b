#include "captures.h"

#include "base/log.h"
#include "base/text.h"
#include "chore.h"
#include "metrics/metrics.h"
#include "scheduler.h"
#include "volumes.h"

#define SCAN_PERIOD_MS 500
#define UPLOADERS 2
#define UPLOAD_LEASE_MS 6000
#define RETRY_PAUSE_MAX_S 15
#define SILENCE_MS 120000
#define PURGE_TIMEOUT_MS 60000
#define COUNT_PERIOD_MS 10000

METRIC_COUNTER(upload_count, "space_capture_uploads_total",
               "Uploads of captures, by how they ended.", "outcome");
METRIC_COUNTER(purge_count, "space_captures_purged_total",
               "Captures that were deleted because nothing referred to them.");
METRIC_GAUGE(pending_count, "space_captures_not_durable", "Captures that wait for their upload.");
METRIC_GAUGE(pending_seconds, "space_captures_not_durable_seconds",
             "The age of the oldest of them.");

#define NOT_HELD "(held_until IS NULL OR held_until <= now())"

static int transfer(const char *method, const char *id, progress_fn on_progress, void *arg,
                    struct error *err)
{
    Store__SnapshotRequest request = STORE__SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)id;
    struct rpc_stream *stream = rpc_stream_open(scheduler.store, method, &request);
    int result;
    do {
        AUTO_MESSAGE Store__Progress *progress = NULL;
        result = rpc_stream_read(stream, &progress, deadline_in(SILENCE_MS), err);
        if (result > 0)
            result = on_progress(progress, arg, err) ?: 1;
    } while (result > 0);
    rpc_stream_close(stream);
    return result;
}

int capture_fetch(const char *id, progress_fn on_progress, void *arg, struct error *err)
{
    return transfer("FetchSnapshot", id, on_progress, arg, err);
}

/* Once it is durable, the earlier captures that stood in for it can go. */
static int mark_durable(const char *id, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    AUTO_ROLLBACK struct db *transaction = NULL;
    int count = db_begin(scheduler.db, &transaction, err)
                    ?: db_query(transaction,
                                "SELECT id FROM sandboxes WHERE capture_id = $1 "
                                "ORDER BY id FOR NO KEY UPDATE",
                                DB_ARGS(id), &rows, err);
    if (count < 0 ||
        execute(transaction,
                "WITH marked AS (UPDATE captures SET durable_at = now(), upload_problem = NULL"
                "  WHERE id = $1 AND durable_at IS NULL) "
                "UPDATE sandboxes SET fallback_capture_id = NULL "
                "WHERE capture_id = $1 AND fallback_capture_id IS NOT NULL",
                DB_ARGS(id), err) < 0 ||
        db_commit(&transaction, err) < 0)
        return error_failure(err->code);
    for (int i = 0; i < count; i++)
        queue_publish(scheduler.queue, db_text(rows, i, "id"));
    return 0;
}

static void mark_problem(const char *id, struct error why)
{
    struct error ignored;
    text_sanitize(why.message);
    if (db_query(scheduler.db,
                 "UPDATE captures SET upload_problem = $2, upload_attempts = upload_attempts + 1,"
                 "  held_until = now() + least(upload_attempts + 1, $3) * interval '1 s' "
                 "WHERE id = $1 AND state = 'ready' AND durable_at IS NULL",
                 DB_ARGS(id, why.message, DB_INT(RETRY_PAUSE_MAX_S)), NULL, &ignored) <= 0)
        return;
    metric_add(&upload_count, 1, "failed");
    log_warn("a capture is not durable yet", LOG_TEXT("capture", id), LOG_ERROR(&why));
}

int capture_upload(const char *id, progress_fn on_progress, void *arg, struct error *err)
{
    int result = volumes_upload_parts(id, on_progress, arg, err) ?: transfer("UploadSnapshot", id, on_progress, arg, err) ?: mark_durable(id, err);
    if (result == 0)
        metric_add(&upload_count, 1, "succeeded");
    else if (!coro_is_canceled())
        mark_problem(id, *err);
    return result;
}

struct lease {
    const char *id;
    int64_t renew_at;
};

static int keep_lease(UNUSED const Store__Progress *progress, void *arg, struct error *err)
{
    struct lease *lease = arg;
    if (clock_ms() < lease->renew_at)
        return 0;
    lease->renew_at = deadline_in(UPLOAD_LEASE_MS / 3);
    if (db_query(scheduler.db,
                 "UPDATE captures SET held_until = now() + $2 * interval '1 ms' "
                 "WHERE id = $1 AND state = 'ready'",
                 DB_ARGS(lease->id, DB_INT(UPLOAD_LEASE_MS)), NULL, err) == 0)
        return error_set(err, ERR_CANCELED, "the capture is no longer needed");
    return 0;
}

/* A fork's children get the CPU first. */
static int upload_one(struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(scheduler.db,
                         "UPDATE captures SET held_until = now() + $1 * interval '1 ms' "
                         "WHERE id = (SELECT id FROM pending_uploads c"
                         "  WHERE NOT EXISTS (SELECT FROM operations WHERE capture_id = c.id"
                         "    AND completed_at IS NULL AND next_verb = 'children')"
                         "  AND " NOT_HELD " ORDER BY held_until NULLS FIRST LIMIT 1"
                         "  FOR NO KEY UPDATE SKIP LOCKED) "
                         "RETURNING id",
                         DB_ARGS(DB_INT(UPLOAD_LEASE_MS)), &row, err);
    if (count <= 0)
        return count;
    struct lease lease = {db_text(row, 0, "id"), deadline_in(UPLOAD_LEASE_MS / 3)};
    return capture_upload(lease.id, keep_lease, &lease, err) == 0;
}

static int call_store(const char *method, const char *id, struct error *err)
{
    Store__SnapshotRequest request = STORE__SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)id;
    return rpc_call(scheduler.store, method, &request, NULL, deadline_in(PURGE_TIMEOUT_MS), err);
}

/* A reference is only ever copied from a locked row that has it. So a statement that sees none can
 * be sure that none is on its way. The node's copies go here and now, since the purge may have to
 * wait for the object store. */
static int condemn_unused(struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(scheduler.db,
                         "WITH released AS (DELETE FROM released_captures"
                         "  WHERE (SELECT may_purge()) RETURNING id) "
                         "UPDATE captures c SET state = 'purging', held_until = NULL "
                         "WHERE id IN (SELECT id FROM released) AND state = 'ready'"
                         "  AND holders = 0"
                         "  AND NOT EXISTS (SELECT FROM sandboxes WHERE capture_id = c.id)"
                         "  AND NOT EXISTS (SELECT FROM sandboxes WHERE fallback_capture_id = c.id)"
                         "  AND NOT EXISTS (SELECT FROM snapshots WHERE capture_id = c.id)"
                         "  AND NOT EXISTS (SELECT FROM operations WHERE capture_id = c.id AND "
                         "completed_at IS NULL) "
                         "RETURNING id",
                         DB_NO_ARGS, &rows, err);
    for (int i = 0; i < count; i++)
        if (call_store("DeleteSnapshot", db_text(rows, i, "id"), err) < 0)
            return error_failure(err->code);
    return MIN(count, 0);
}

static int purge_one(struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(scheduler.db,
                         "UPDATE captures SET held_until = now() + $1 * interval '1 s' "
                         "WHERE id = (SELECT id FROM captures WHERE state = 'purging'"
                         "  AND " NOT_HELD " ORDER BY held_until NULLS FIRST LIMIT 1"
                         "  FOR NO KEY UPDATE SKIP LOCKED) "
                         "RETURNING id",
                         DB_ARGS(DB_INT(RETRY_PAUSE_MAX_S)), &row, err);
    if (count <= 0)
        return count;
    const char *id = db_text(row, 0, "id");
    int result =
        call_store("PurgeSnapshot", id, err)
            ?: execute(scheduler.db, "DELETE FROM captures WHERE id = $1", DB_ARGS(id), err);
    if (result < 0)
        return result;
    metric_add(&purge_count, 1);
    return 1;
}

static int count_pending(struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int result = db_query(scheduler.db,
                          "SELECT count(*), extract(epoch FROM now() - min(created_at))::bigint"
                          "  AS age_s FROM pending_uploads",
                          DB_NO_ARGS, &row, err);
    if (result < 0)
        return result;
    metric_set(&pending_count, (double)db_int(row, 0, "count"));
    metric_set(&pending_seconds, (double)db_int(row, 0, "age_s"));
    return 0;
}

void captures_start(void)
{
    static const struct chore upload = {"upload a capture", upload_one, SCAN_PERIOD_MS};
    static const struct chore others[] = {
        {"find unused captures", condemn_unused, SCAN_PERIOD_MS},
        {"purge a capture", purge_one, SCAN_PERIOD_MS},
        {"count captures", count_pending, COUNT_PERIOD_MS},
    };
    for (int i = 0; i < UPLOADERS; i++)
        chore_start(&upload);
    for (size_t i = 0; i < ARRAY_LEN(others); i++)
        chore_start(&others[i]);
}
