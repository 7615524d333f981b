#include "pools.h"

#include "base/text.h"
#include "chore.h"
#include "release_config.h"
#include "scheduler.h"
#include "settings/settings.h"

#include <inttypes.h>

#define PERIOD_MS 1000
#define CALL_TIMEOUT_MS 30000
/* What a node takes. */
#define POOLS_MAX 64
#define TARGET_MAX 1000

static struct {
    struct lock telling;
    char *told;   /* a summary of what the node has, or NULL */
    char *counts; /* its last report, as JSON */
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

static int send_pools(const PGresult *rows, struct error *err)
{
    Common__Shape shapes[POOLS_MAX];
    Node__Pool items[POOLS_MAX], *pointers[POOLS_MAX];
    Node__PoolList list = NODE__POOL_LIST__INIT;
    list.pools = pointers;
    int result = 0;
    for (int i = 0; i < PQntuples(rows) && result == 0; i++) {
        Node__Pool *pool = pointers[list.n_pools++] = &items[i];
        node__pool__init(pool);
        shapes[i] = pools_shape_at(rows, i);
        pool->shape = &shapes[i];
        pool->target = db_int(rows, i, "target");
        pool->is_extra = db_bool(rows, i, "is_extra");
        result = release_from_columns(db_text(rows, i, "capture_id"), db_text(rows, i, "config"),
                                      &pool->release, err);
    }
    if (result == 0)
        result = rpc_call(scheduler.vm_manager, "SetPools", &list, NULL,
                          deadline_in(CALL_TIMEOUT_MS), err);
    for (size_t i = 0; i < list.n_pools; i++)
        message_free(items[i].release);
    return result;
}

/* Releases of one digest share their VMs. If there are too many pools, the oldest win. */
static int tell_node(bool always, struct error *err)
{
    static const char sql[] =
        "SELECT p.*, capture_id, config, string_agg(p::text, '') OVER () AS summary FROM ("
        "  SELECT digest, vcpus, memory_mib, disk_mib, least(sum(target), $1) AS target,"
        "    bool_and(managed_by <> 'settings') AS is_extra"
        "  FROM warm_pools w JOIN template_releases r ON r.id = release_id WHERE enabled"
        "  GROUP BY 1, 2, 3, 4 ORDER BY is_extra, min(w.id::text) LIMIT $2) p "
        "LEFT JOIN release_contents USING (digest)";
    AUTO_FREE char *defaults = pools_default_size();
    AUTO_ROWS PGresult *rows = NULL;
    if (execute(scheduler.db, "SELECT plan_pools($1, $2)",
                DB_ARGS(defaults, DB_INT(settings.warm_pool_size)), err) < 0 ||
        db_query(scheduler.db, sql, DB_ARGS(DB_INT(TARGET_MAX), DB_INT(POOLS_MAX)), &rows, err) < 0)
        return error_failure(err->code);
    const char *summary = PQntuples(rows) > 0 ? db_text(rows, 0, "summary") : "";
    if (!always && pools.told && text_equal(pools.told, summary))
        return 0;
    free(take(&pools.told));
    int result = send_pools(rows, err);
    if (result == 0)
        pools.told = xstrdup(summary);
    return result;
}

static int tell_in_turn(bool always, struct error *err)
{
    if (lock_acquire(&pools.telling, NO_DEADLINE) < 0)
        return wait_error(err, ERR_CANCELED, "set the pools");
    int result = tell_node(always, err);
    lock_release(&pools.telling);
    return result;
}

int pools_sync(struct error *err)
{
    return tell_in_turn(true, err);
}

void pools_note(const Node__Status *status)
{
    AUTO_JSON json_t *counts = json_array();
    for (size_t i = 0; i < status->n_pools; i++) {
        const Node__PoolCount *pool = status->pools[i];
        const Common__Shape *shape = pool->shape;
        if (!shape)
            continue;
        json_array_append_new(counts,
                              json_pack("{s:o, s:i, s:i, s:i, s:i, s:i, s:o}", "digest",
                                        json_text(shape->template_digest), "vcpus",
                                        (int)shape->vcpus, "memory_mib", (int)shape->memory_mib,
                                        "disk_mib", (int)shape->disk_mib, "ready", (int)pool->ready,
                                        "warming", (int)pool->warming, "problem",
                                        json_text(*pool->problem ? pool->problem : NULL)));
    }
    free(pools.counts);
    pools.counts = json_format(counts);
}

static int record_counts(const char *report, struct error *err)
{
    AUTO_FREE char *counts = xstrdup(report);
    return execute(
        scheduler.db,
        "UPDATE warm_pools w SET ready = seen.ready, warming = seen.warming, problem = "
        "seen.problem "
        "FROM (SELECT p.id, coalesce(n.ready, 0) AS ready, coalesce(n.warming, 0) AS warming,"
        "    n.problem FROM warm_pools p JOIN template_releases r ON r.id = p.release_id"
        "  LEFT JOIN jsonb_to_recordset($1) AS n (digest text, vcpus int, memory_mib int,"
        "    disk_mib int, ready int, warming int, problem text)"
        "  USING (digest, vcpus, memory_mib, disk_mib)) seen "
        "WHERE w.id = seen.id AND (w.ready, w.warming, w.problem)"
        "  IS DISTINCT FROM (seen.ready, seen.warming, seen.problem)",
        DB_ARGS(counts), err);
}

static int tend(struct error *err)
{
    if (!scheduler.node_id[0])
        return record_counts("[]", err);
    return tell_in_turn(false, err) ?: record_counts(pools.counts ?: "[]", err);
}

void pools_start(void)
{
    static const struct chore chore = {"tend the warm pools", tend, PERIOD_MS};
    chore_start(&chore);
}

void pools_stop(void)
{
    free(take(&pools.told));
    free(take(&pools.counts));
}
