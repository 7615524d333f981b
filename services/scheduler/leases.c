#include "leases.h"

#include "base/log.h"
#include "base/text.h"
#include "chore.h"
#include "metrics/metrics.h"
#include "runner.h"
#include "scheduler.h"
#include "settings/settings.h"
#include "vigil.h"

#define PERIOD_MS 1000

METRIC_COUNTER(lost_count, "space_nodes_lost_total", "Nodes that were given up as lost.");
METRIC_COUNTER(recoveries, "space_recoveries_total",
               "Sandboxes whose VM was lost with its node, by what became of them.", "outcome");

static struct vigil vigil;

static int lose(const char *id, const char *heard_at, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int count = db_query(scheduler.db, "SELECT * FROM lose_node($1, $2)", DB_ARGS(id, heard_at),
                         &rows, err);
    if (count <= 0)
        return count;
    metric_add(&lost_count, 1);
    log_warn("a node is lost", LOG_TEXT("node", id), LOG_INT("sandboxes", count - 1));
    for (int i = 1; i < count; i++) {
        if (db_text(rows, i, "outcome"))
            metric_add(&recoveries, 1, db_text(rows, i, "outcome"));
        queue_publish(scheduler.queue, db_text(rows, i, "sandbox"));
        runner_look_at(db_text(rows, i, "sandbox"));
    }
    return 0;
}

static int mark_silent(const char *id, const char *heard_at, struct error *err)
{
    int count = db_query(scheduler.db,
                         "UPDATE nodes SET state = 'unreachable', problem = 'no heartbeat arrives' "
                         "WHERE id = $1 AND last_heartbeat = $2 AND state IN ('starting', 'ready')",
                         DB_ARGS(id, heard_at), NULL, err);
    if (count > 0)
        log_warn("a node is silent", LOG_TEXT("node", id));
    return MIN(count, 0);
}

/* A node that has never had a lease does not stop its guests: only an operator can give it up. */
static int look(struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int64_t asked_ms = clock_ms();
    int count =
        db_query(scheduler.db,
                 "SELECT id, state, lease_ms, last_heartbeat, sandbox_count, scheduling_status,"
                 "  (extract(epoch FROM last_heartbeat) * 1000000)::bigint AS heartbeat "
                 "FROM nodes WHERE state <> 'lost' ORDER BY id",
                 DB_NO_ARGS, &rows, err);
    if (count < 0) {
        vigil_free(&vigil);
        return count;
    }
    struct sighting *nodes = xcalloc(count + 1, sizeof(*nodes));
    for (int i = 0; i < count; i++) {
        text_copy(nodes[i].id, UUID_SIZE, db_text(rows, i, "id"));
        nodes[i].heartbeat = db_int(rows, i, "heartbeat");
        nodes[i].lease_ms = db_int(rows, i, "lease_ms") ?: settings.node_lease_s * 1000;
        nodes[i].has_sandboxes = db_text(rows, i, "lease_ms") && db_int(rows, i, "sandbox_count");
        nodes[i].is_terminated = text_equal(db_text(rows, i, "scheduling_status"), "terminated");
    }
    vigil_look(&vigil, nodes, count, asked_ms, clock_ms());

    int result = 0;
    for (int i = 0; i < count; i++) {
        const char *heard_at = db_text(rows, i, "last_heartbeat");
        if (nodes[i].verdict == VERDICT_LOST &&
            (db_text(rows, i, "lease_ms") || nodes[i].is_terminated))
            result = lose(nodes[i].id, heard_at, err) ?: result;
        else if (nodes[i].verdict != VERDICT_NONE &&
                 !text_equal(db_text(rows, i, "state"), "unreachable"))
            result = mark_silent(nodes[i].id, heard_at, err) ?: result;
    }
    return result;
}

void leases_start(void)
{
    static const struct chore chore = {"watch the nodes' leases", look, PERIOD_MS};
    chore_start(&chore);
}

void leases_stop(void)
{
    vigil_free(&vigil);
}
