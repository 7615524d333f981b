/* The pool of the settings is on every node. Any other is the cluster's: its target is shared out
 * among a few nodes, and placement brings the creates to them. */
#include "pools.h"

#include "base/log.h"
#include "base/text.h"
#include "census.h"
#include "chore.h"
#include "nodes.h"
#include "release_config.h"
#include "scheduler.h"
#include "settings/settings.h"

#include <inttypes.h>

#define PERIOD_MS 1000
#define CALL_TIMEOUT_MS 5000
/* Another scheduler may have told a node something else. */
#define RETELL_MS 60000
/* What a node takes. */
#define POOLS_MAX 64
#define TARGET_MAX 1000
#define NOT_THERE (-1)

/* What one node is to keep. */
struct order {
    const struct plan *plan;
    char node_id[UUID_SIZE];
    int targets[POOLS_MAX]; /* by the plan's row */
    char *summary;          /* NULL if the node is not heard */
};

struct plan {
    PGresult *rows;
    Node__Release *releases[POOLS_MAX];
    struct order *orders;
    size_t order_count;
};

static struct {
    struct lock telling;
    json_t *told; /* {node: summary} */
} pools;

char *pools_default_size(void)
{
    return xasprintf(
        "{\"vcpus\": %" PRId64 ", \"memory_mib\": %" PRId64 ", \"disk_mib\": %" PRId64 "}",
        settings.default_vcpus, settings.default_memory_mib, settings.default_disk_mib);
}

Common__Shape pools_shape_at(const PGresult *rows, int row)
{
    Common__Shape shape = COMMON__SHAPE__INIT;
    shape.template_digest = (char *)db_text(rows, row, "digest");
    shape.vcpus = db_int(rows, row, "vcpus");
    shape.memory_mib = db_int(rows, row, "memory_mib");
    shape.disk_mib = db_int(rows, row, "disk_mib");
    return shape;
}

static void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < POOLS_MAX; i++)
        message_free(plan->releases[i]);
    for (size_t i = 0; i < plan->order_count; i++)
        free(plan->orders[i].summary);
    free(plan->orders);
    db_rows_free(&plan->rows);
}

/* Releases of one digest share their VMs. If there are too many pools, the oldest win. */
static int read_pools(struct plan *plan, struct error *err)
{
    static const char sql[] =
        "SELECT p.*, capture_id, config, CASE WHEN durable_at IS NULL THEN node_id END"
        "  AS holder_id "
        "FROM (SELECT digest, vcpus, memory_mib, disk_mib, max(max_warming) AS max_nodes,"
        "    sum(target) FILTER (WHERE managed_by = 'settings') AS on_each,"
        "    sum(target) FILTER (WHERE managed_by <> 'settings') AS in_all,"
        "    min(w.id::text) AS first"
        "  FROM warm_pools w JOIN template_releases r ON r.id = release_id WHERE enabled"
        "  GROUP BY 1, 2, 3, 4) p"
        "  LEFT JOIN release_contents USING (digest) LEFT JOIN captures c ON c.id = capture_id "
        "ORDER BY on_each IS NULL, first LIMIT $1";
    AUTO_FREE char *defaults = pools_default_size();
    int result = execute(scheduler.db, "SELECT plan_pools($1, $2)",
                         DB_ARGS(defaults, DB_INT(settings.warm_pool_size)), err)
                     ?: db_query(scheduler.db, sql, DB_ARGS(DB_INT(POOLS_MAX)), &plan->rows, err);
    for (int i = 0; result >= 0 && i < PQntuples(plan->rows); i++)
        result = release_from_columns(db_text(plan->rows, i, "capture_id"),
                                      db_text(plan->rows, i, "config"), &plan->releases[i], err);
    return MIN(result, 0);
}

static void share_out(struct plan *plan, int row, const struct fleet *fleet, int64_t *spare_mib)
{
    const PGresult *rows = plan->rows;
    Common__Shape shape = pools_shape_at(rows, row);
    struct fleet_need need = {
        .digest = shape.template_digest,
        .size = {shape.vcpus, shape.memory_mib, shape.disk_mib},
        .needs_image = nodes_are_many() && !db_text(rows, row, "capture_id"),
        .only_node = nodes_are_many() ? db_text(rows, row, "holder_id") : NULL,
    };
    int on_each = (int)db_int(rows, row, "on_each");
    bool is_everywhere = db_text(rows, row, "on_each");
    for (size_t i = 0; i < plan->order_count; i++) {
        bool is_there = is_everywhere && fleet_could_serve(fleet, fleet_at(fleet, i), &need);
        plan->orders[i].targets[row] = is_there ? on_each : NOT_THERE;
        spare_mib[i] -= is_there ? (int64_t)on_each * shape.memory_mib : 0;
    }
    if (!db_text(rows, row, "in_all"))
        return;

    /* A node restores one VM at a time, so no more are warming than there are nodes. */
    AUTO_FREE uint32_t *shares = xcalloc(plan->order_count + 1, sizeof(*shares));
    need.platform = census_preferred_platform();
    int first = fleet_spread(fleet, &need, db_int(rows, row, "in_all"),
                             db_int(rows, row, "max_nodes"), spare_mib, shares);
    for (size_t i = 0; i < plan->order_count; i++) {
        int *target = &plan->orders[i].targets[row];
        if (shares[i] > 0 || (int)i == first)
            *target = MIN(MAX(*target, 0) + (int)shares[i], TARGET_MAX);
    }
}

/* It also changes once in RETELL_MS, at another time for each node. */
static char *summarize(const struct order *order, const struct fleet_node *node)
{
    const PGresult *rows = order->plan->rows;
    int64_t offset_ms = strtol(node->id + UUID_SIZE - 5, NULL, 16);
    struct buf text = {0};
    buf_printf(&text, "%s %" PRId64, node->boot_id, (clock_ms() + offset_ms) / RETELL_MS);
    for (int i = 0; i < PQntuples(rows); i++)
        if (order->targets[i] != NOT_THERE)
            buf_printf(&text, " %s %s %d %d", db_text(rows, i, "first"),
                       db_text(rows, i, "capture_id") ?: "", !db_text(rows, i, "on_each"),
                       order->targets[i]);
    return text.data;
}

static void write_orders(struct plan *plan, const struct fleet *fleet)
{
    plan->order_count = fleet_count(fleet);
    plan->orders = xcalloc(plan->order_count + 1, sizeof(*plan->orders));
    AUTO_FREE int64_t *spare_mib = xcalloc(plan->order_count + 1, sizeof(*spare_mib));
    for (size_t i = 0; i < plan->order_count; i++) {
        const struct fleet_node *node = fleet_at(fleet, i);
        plan->orders[i].plan = plan;
        text_copy(plan->orders[i].node_id, UUID_SIZE, node->id);
        spare_mib[i] = node->memory_limit_mib - node->memory_committed_mib;
    }
    for (int row = 0; row < PQntuples(plan->rows); row++)
        share_out(plan, row, fleet, spare_mib);
    for (size_t i = 0; i < plan->order_count; i++)
        if (fleet_at(fleet, i)->is_heard)
            plan->orders[i].summary = summarize(&plan->orders[i], fleet_at(fleet, i));
}

/* A node that does not answer is told at the next turn, and has its own alarms. */
static void send_order(void *arg)
{
    const struct order *order = arg;
    const PGresult *rows = order->plan->rows;
    Common__Shape shapes[POOLS_MAX];
    Node__Pool items[POOLS_MAX], *pointers[POOLS_MAX];
    Node__PoolList list = NODE__POOL_LIST__INIT;
    list.pools = pointers;
    for (int i = 0; i < PQntuples(rows); i++) {
        if (order->targets[i] == NOT_THERE)
            continue;
        Node__Pool *pool = pointers[list.n_pools++] = &items[i];
        node__pool__init(pool);
        shapes[i] = pools_shape_at(rows, i);
        pool->shape = &shapes[i];
        pool->target = order->targets[i];
        pool->is_extra = !db_text(rows, i, "on_each");
        pool->release = order->plan->releases[i];
    }
    struct error err;
    if (node_call(order->node_id, "SetPools", &list, NULL, deadline_in(CALL_TIMEOUT_MS), &err) == 0)
        json_object_set_new(pools.told, order->node_id, json_string(order->summary));
    else if (!error_is_transient(err.code) && !coro_is_canceled())
        log_warn("a node has refused its pools", LOG_TEXT("node", order->node_id), LOG_ERROR(&err));
}

static int tell_nodes(bool afresh, struct error *err)
{
    /* In this order, since a node counts only once its images are among the releases. */
    AUTO(plan_free) struct plan plan = {0};
    if (census_take(afresh ? 0 : census_period_ms(), err) < 0 || read_pools(&plan, err) < 0)
        return error_failure(err->code);
    write_orders(&plan, census_fleet());

    AUTO_JSON json_t *told = take(&pools.told);
    pools.told = json_object();
    struct group senders = {0};
    for (size_t i = 0; i < plan.order_count; i++) {
        struct order *order = &plan.orders[i];
        json_t *summary = afresh ? NULL : json_object_get(told, order->node_id);
        if (summary && order->summary && text_equal(json_string_value(summary), order->summary))
            json_object_set(pools.told, order->node_id, summary);
        else if (order->summary)
            group_spawn(&senders, send_order, order);
    }
    group_wait(&senders, NO_DEADLINE);
    group_stop(&senders);
    return 0;
}

static int tell_in_turn(bool afresh, struct error *err)
{
    if (lock_acquire(&pools.telling, NO_DEADLINE) < 0)
        return wait_error(err, ERR_CANCELED, "set the pools");
    int result = tell_nodes(afresh, err);
    lock_release(&pools.telling);
    return result;
}

int pools_sync(struct error *err)
{
    return tell_in_turn(true, err);
}

static int record_counts(struct error *err)
{
    static const char sql[] =
        "UPDATE warm_pools w"
        "  SET ready = seen.ready, warming = seen.warming, problem = seen.problem "
        "FROM (SELECT p.id, coalesce(n.ready, 0) AS ready, coalesce(n.warming, 0) AS warming,"
        "    n.problem FROM warm_pools p JOIN template_releases r ON r.id = p.release_id"
        "  LEFT JOIN (SELECT digest, vcpus, memory_mib, disk_mib, sum(ready) AS ready,"
        "      sum(warming) AS warming, min(kept.problem) AS problem"
        "    FROM nodes, jsonb_to_recordset(pools) AS kept (digest text, vcpus int, memory_mib int,"
        "      disk_mib int, ready int, warming int, problem text)"
        "    WHERE state IN ('starting', 'ready') GROUP BY 1, 2, 3, 4) n"
        "  USING (digest, vcpus, memory_mib, disk_mib)) seen "
        "WHERE w.id = seen.id AND (w.ready, w.warming, w.problem)"
        "  IS DISTINCT FROM (seen.ready, seen.warming, seen.problem)";
    return execute(scheduler.db, sql, DB_NO_ARGS, err);
}

static int tend(struct error *err)
{
    return tell_in_turn(false, err) ?: record_counts(err);
}

void pools_start(void)
{
    static const struct chore chore = {"tend the warm pools", tend, PERIOD_MS};
    chore_start_alone(&chore);
}

void pools_stop(void)
{
    json_decref(take(&pools.told));
}
