#include "captures.h"

#include "base/log.h"
#include "base/text.h"
#include "chore.h"
#include "metrics/metrics.h"
#include "scheduler.h"
#include "settings/settings.h"
#include "volumes.h"
#include "json/json.h"

#define SCAN_PERIOD_MS 500
#define UPLOADS_PER_NODE 2
#define UPLOADS_MAX 128
#define UPLOAD_LEASE_MS 6000
#define RETRY_PAUSE_MAX_S 15
#define SILENCE_MS 120000
#define PURGE_TIMEOUT_MS 60000
#define COUNT_PERIOD_MS 10000
#define LAST_PURGE_PERIOD_MS 10000

METRIC_COUNTER(upload_count, "space_capture_uploads_total",
               "Uploads of captures, by how they ended.", "outcome");
METRIC_COUNTER(purge_count, "space_captures_purged_total",
               "Captures that were deleted because nothing referred to them.");
METRIC_GAUGE(pending_count, "space_captures_not_durable", "Captures that wait for their upload.");
METRIC_GAUGE(pending_seconds, "space_captures_not_durable_seconds",
             "The age of the oldest of them.");

#define NOT_HELD "(held_until IS NULL OR held_until <= now())"

struct upload {
    char id[UUID_SIZE], node_id[UUID_SIZE];
    int64_t renew_at;
    LIST_ENTRY(upload) link;
};

static struct {
    LIST_HEAD(, upload) list;
    struct group running;
} uploads;

static int transfer(struct link *link, const char *method, const char *id, progress_fn on_progress,
                    void *arg, struct error *err)
{
    Store__SnapshotRequest request = STORE__SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)id;
    struct rpc_stream *stream = rpc_stream_open(link->store, method, &request);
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

/* Gives the node that alone has the capture, or "" if there is none. */
static int find_holder(const char *id, char ret[UUID_SIZE], struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count = !nodes_are_many()
                    ? 0
                    : db_query(scheduler.db,
                               "SELECT node_id FROM captures c JOIN nodes n ON n.id = node_id "
                               "WHERE c.id = $1 AND durable_at IS NULL AND n.state <> 'lost'",
                               DB_ARGS(id), &row, err);
    text_copy(ret, UUID_SIZE, count > 0 ? db_text(row, 0, "node_id") : "");
    return MIN(count, 0);
}

int capture_open_holder(const char *id, struct link **ret, struct error *err)
{
    char holder[UUID_SIZE];
    if (find_holder(id, holder, err) < 0)
        return error_failure(err->code);
    return *holder ? link_open(holder, ret, err) : link_open_any(NULL, ret, err);
}

int capture_fetch(struct link *link, const char *id, progress_fn on_progress, void *arg,
                  struct error *err)
{
    char holder[UUID_SIZE];
    int result = find_holder(id, holder, err);
    if (result == 0 && *holder && !text_equal(holder, link->node_id))
        result = capture_upload(id, on_progress, arg, err);
    return result ?: transfer(link, "FetchSnapshot", id, on_progress, arg, err);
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
    AUTO_LINK struct link *link = NULL;
    int result =
        volumes_upload_parts(id, on_progress, arg, err) ?: capture_open_holder(id, &link, err);
    if (link)
        result =
            transfer(link, "UploadSnapshot", id, on_progress, arg, err) ?: mark_durable(id, err);
    if (result == 0)
        metric_add(&upload_count, 1, "succeeded");
    else if (!coro_is_canceled())
        mark_problem(id, *err);
    return result;
}

static int keep_lease(UNUSED const Store__Progress *progress, void *arg, struct error *err)
{
    struct upload *lease = arg;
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

static void run_upload(void *arg)
{
    AUTO_FREE struct upload *upload = arg;
    struct error ignored;
    capture_upload(upload->id, keep_lease, upload, &ignored);
    LIST_REMOVE(upload, link);
}

static char *list_busy_nodes(void)
{
    AUTO_JSON json_t *counts = json_object();
    AUTO_JSON json_t *busy = json_array();
    const struct upload *upload;
    LIST_FOREACH(upload, &uploads.list, link) {
        json_int_t count = json_integer_value(json_object_get(counts, upload->node_id)) + 1;
        json_object_set_new(counts, upload->node_id, json_integer(count));
        if (count == UPLOADS_PER_NODE)
            json_array_append_new(busy, json_string(upload->node_id));
    }
    return json_format(busy);
}

/* Returns whether there was one. A fork's children get the CPU first. */
static int start_upload(struct error *err)
{
    if (uploads.running.count >= (nodes_are_many() ? UPLOADS_MAX : UPLOADS_PER_NODE))
        return 0;
    AUTO_FREE char *busy = list_busy_nodes();
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(
        scheduler.db,
        "UPDATE captures SET held_until = now() + $1 * interval '1 ms' "
        "WHERE id = (SELECT id FROM pending_uploads c"
        "  WHERE NOT EXISTS (SELECT FROM operations WHERE capture_id = c.id"
        "    AND completed_at IS NULL AND next_verb = 'children')"
        "  AND NOT ($2 AND ($3::jsonb ? coalesce(node_id::text, '') OR EXISTS ("
        "    SELECT FROM nodes WHERE id = c.node_id AND state IN ('unreachable', 'lost'))))"
        "  AND " NOT_HELD " ORDER BY held_until NULLS FIRST LIMIT 1"
        "  FOR NO KEY UPDATE SKIP LOCKED) "
        "RETURNING id, node_id",
        DB_ARGS(DB_INT(UPLOAD_LEASE_MS), nodes_are_many() ? "t" : "f", busy), &row, err);
    if (count <= 0)
        return count;
    struct upload *upload = xcalloc(1, sizeof(*upload));
    text_copy(upload->id, UUID_SIZE, db_text(row, 0, "id"));
    text_copy(upload->node_id, UUID_SIZE, db_text(row, 0, "node_id") ?: "");
    upload->renew_at = deadline_in(UPLOAD_LEASE_MS / 3);
    LIST_INSERT_HEAD(&uploads.list, upload, link);
    group_spawn(&uploads.running, run_upload, upload);
    return 1;
}

/* The end of one upload makes room for the next. */
static int start_uploads(struct error *err)
{
    int result = start_upload(err);
    if (result == 0)
        waitq_wait(&uploads.running.changed, deadline_in(SCAN_PERIOD_MS));
    return result ?: 1;
}

static int call_store(struct link *link, const char *method, const char *id, struct error *err)
{
    Store__SnapshotRequest request = STORE__SNAPSHOT_REQUEST__INIT;
    request.snapshot_id = (char *)id;
    return rpc_call(link->store, method, &request, NULL, deadline_in(PURGE_TIMEOUT_MS), err);
}

/* Of the row's node if that is heard, and else of any. */
static int call_near(const PGresult *rows, int row, const char *method, struct error *err)
{
    AUTO_LINK struct link *link = NULL;
    if (link_open_any(db_text(rows, row, "node_id"), &link, err) < 0)
        return error_failure(err->code);
    return call_store(link, method, db_text(rows, row, "id"), err);
}

/* A reference is only ever copied from a locked row that has it. So a statement that sees none can
 * be sure that none is on its way. The node's copies go here and now, since the purge may have to
 * wait for the object store. That also stops an upload, whose last write may still arrive there:
 * a purge that came before it would leave it until the last one. */
static int condemn_unused(struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(scheduler.db,
                         "WITH released AS (DELETE FROM released_captures"
                         "  WHERE (SELECT may_purge()) RETURNING id) "
                         "UPDATE captures c SET state = 'purging', held_until ="
                         "  CASE WHEN durable_at IS NULL THEN now() + $1 * interval '1 s' END "
                         "WHERE id IN (SELECT id FROM released) AND state = 'ready'"
                         "  AND holders = 0"
                         "  AND NOT EXISTS (SELECT FROM sandboxes WHERE capture_id = c.id)"
                         "  AND NOT EXISTS (SELECT FROM sandboxes WHERE fallback_capture_id = c.id)"
                         "  AND NOT EXISTS (SELECT FROM snapshots WHERE capture_id = c.id)"
                         "  AND NOT EXISTS (SELECT FROM operations WHERE capture_id = c.id"
                         "    AND completed_at IS NULL) "
                         "RETURNING id, node_id",
                         DB_ARGS(DB_INT(STRAGGLER_WAIT_S)), &rows, err);
    for (int i = 0; i < count; i++)
        if (call_near(rows, i, "DeleteSnapshot", err) < 0)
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
                         "RETURNING id, node_id",
                         DB_ARGS(DB_INT(RETRY_PAUSE_MAX_S)), &row, err);
    if (count <= 0)
        return count;
    const char *id = db_text(row, 0, "id");
    int result = call_near(row, 0, "PurgeSnapshot", err)
                     ?: execute(scheduler.db,
                                "WITH gone AS (DELETE FROM captures WHERE id = $1"
                                "  RETURNING id, durable_at) "
                                "INSERT INTO purged_captures SELECT id FROM gone "
                                "WHERE $2 OR durable_at IS NULL ON CONFLICT DO NOTHING",
                                DB_ARGS(id, nodes_are_many() ? "t" : "f"), err);
    if (result < 0)
        return result;
    metric_add(&purge_count, 1);
    return 1;
}

/* No wait is sure to outlast a write that is held up, so a capture that may have had one on its way
 * is purged once more before its id is forgotten. */
static int purge_for_the_last_time(struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(scheduler.db,
                         "SELECT id, NULL AS node_id FROM purged_captures "
                         "WHERE purged_at < now() - $1 * interval '1 hour' LIMIT 1",
                         DB_ARGS(DB_INT(settings.operation_retention_h)), &row, err);
    if (count <= 0)
        return count;
    return call_near(row, 0, "PurgeSnapshot", err)
               ?: execute(scheduler.db, "DELETE FROM purged_captures WHERE id = $1",
                          DB_ARGS(db_text(row, 0, "id")), err)
               ?: 1;
}

/* A purge, since a node that was cut off may have finished an upload after the first one. */
int captures_sweep(struct link *link, struct error *err)
{
    AUTO_MESSAGE Store__SnapshotList *list = NULL;
    int result =
        rpc_call(link->store, "ListSnapshots", NULL, &list, deadline_in(PURGE_TIMEOUT_MS), err);
    if (result != 0)
        return result;
    AUTO_JSON json_t *ids = json_array();
    for (size_t i = 0; i < list->n_snapshots; i++)
        if (uuid_is_valid(list->snapshots[i]->snapshot_id))
            json_array_append_new(ids, json_string(list->snapshots[i]->snapshot_id));
    if (json_array_size(ids) == 0)
        return 0;
    AUTO_FREE char *held = json_format(ids);
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(scheduler.db,
                         "SELECT id FROM purged_captures "
                         "WHERE id = ANY (ARRAY(SELECT jsonb_array_elements_text($1)::uuid))",
                         DB_ARGS(held), &rows, err);
    for (int i = 0; i < count; i++)
        if (call_store(link, "PurgeSnapshot", db_text(rows, i, "id"), err) < 0)
            return error_failure(err->code);
    return MIN(count, 0);
}

static int count_pending(struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int result =
        db_query(scheduler.db,
                 "SELECT count(*), extract(epoch FROM now() - min(created_at))::bigint"
                 "  AS age_s FROM pending_uploads c "
                 "WHERE NOT EXISTS (SELECT FROM nodes WHERE id = c.node_id AND state = 'lost')",
                 DB_NO_ARGS, &row, err);
    if (result < 0)
        return result;
    metric_set(&pending_count, (double)db_int(row, 0, "count"));
    metric_set(&pending_seconds, (double)db_int(row, 0, "age_s"));
    return 0;
}

void captures_start(void)
{
    static const struct chore chores[] = {
        {"upload a capture", start_uploads, SCAN_PERIOD_MS},
        {"find unused captures", condemn_unused, SCAN_PERIOD_MS},
        {"purge a capture", purge_one, SCAN_PERIOD_MS},
        {"count captures", count_pending, COUNT_PERIOD_MS},
    };
    for (size_t i = 0; i < ARRAY_LEN(chores); i++)
        chore_start(&chores[i]);
    static const struct chore last_purge = {"purge a capture for the last time",
                                            purge_for_the_last_time, LAST_PURGE_PERIOD_MS};
    chore_start_alone(&last_purge);
}

void captures_stop(void)
{
    group_stop(&uploads.running);
}
