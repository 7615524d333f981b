#include "upkeep.h"

#include "base/log.h"
#include "captures.h"
#include "chore.h"
#include "metrics/metrics.h"
#include "nodes.h"
#include "releases.h"
#include "repair.h"
#include "runner.h"
#include "scheduler.h"
#include "settings/settings.h"

/* Several, so that a node that hangs does not hold up the rest. */
#define SYNCERS 4
#define SYNC_PERIOD_S 60
#define SYNC_RETRY_S 2
#define PERIOD_MS 1000
#define COUNT_PERIOD_MS 5000

METRIC_GAUGE(node_count, "space_nodes", "Nodes, by state. A lost one counts for a day.", "state");

/* A node that was lost takes work only once its images are recorded, so that comes after the
 * repair. */
static int sync_node(const char *id, struct error *err)
{
    AUTO_LINK struct link *link = NULL;
    if (link_open(id, &link, err) < 0)
        return error_failure(err->code);
    return repair_node(link, id, err) ?: releases_sync(link, id, err) ?: captures_sweep(link, err);
}

/* Each node has its own instant in the period, so that those which come at once do not stay so. */
static int sync_one(struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count = db_query(scheduler.db,
                         "UPDATE nodes SET sync_due_at = now() + interval '1 s' * ($1 -"
                         "  (extract(epoch FROM now())::numeric + abs(hashtext(id::text) / 1e3))"
                         "  % $1) "
                         "WHERE id = (SELECT id FROM nodes WHERE sync_due_at <= now()"
                         "  AND state IN ('starting', 'ready') ORDER BY sync_due_at LIMIT 1"
                         "  FOR NO KEY UPDATE SKIP LOCKED) RETURNING id, name",
                         DB_ARGS(DB_INT(SYNC_PERIOD_S)), &row, err);
    if (count <= 0)
        return count;
    if (sync_node(db_text(row, 0, "id"), err) == 0)
        return 1;
    if (!coro_is_canceled())
        log_warn("cannot compare a node with the database",
                 LOG_TEXT("node", db_text(row, 0, "name")), LOG_ERROR(err));
    bool shielded = coro_shield(true);
    int result = execute(scheduler.db,
                         "UPDATE nodes SET sync_due_at = now() + $2 * interval '1 s' WHERE id = $1",
                         DB_ARGS(db_text(row, 0, "id"), DB_INT(SYNC_RETRY_S)), err);
    coro_shield(shielded);
    return result ?: 1;
}

static int advance_drains(struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(scheduler.db, "SELECT advance_drains($1) AS id",
                         DB_ARGS(DB_INT(settings.drain_concurrency)), &rows, err);
    for (int i = 0; i < count; i++)
        runner_look_at(db_text(rows, i, "id"));
    return MIN(count, 0);
}

static int count_nodes(struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count =
        db_query(scheduler.db,
                 "SELECT state, count(id) FROM unnest("
                 "  '{starting,ready,unreachable,lost}'::text[]) AS states (state) "
                 "LEFT JOIN (SELECT id, state FROM nodes WHERE state <> 'lost'"
                 "  OR last_heartbeat > now() - interval '1 day') n USING (state) GROUP BY 1",
                 DB_NO_ARGS, &rows, err);
    for (int i = 0; i < count; i++)
        metric_set(&node_count, (double)db_int(rows, i, "count"), db_text(rows, i, "state"));
    return MIN(count, 0);
}

void upkeep_start(void)
{
    static const struct chore sync = {"compare a node with the database", sync_one, PERIOD_MS};
    static const struct chore drain = {"drain nodes", advance_drains, PERIOD_MS};
    static const struct chore count = {"count the nodes", count_nodes, COUNT_PERIOD_MS};
    for (int i = 0; nodes_are_many() && i < SYNCERS; i++)
        chore_start(&sync);
    chore_start(&drain);
    chore_start(&count);
}
