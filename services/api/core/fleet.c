#include "core/fleet.h"

#include "base/text.h"
#include "images.pb-c.h"
#include "rpc/peer.h"
#include "settings/settings.h"

int fleet_list(const char *id, struct range range, json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT coalesce(json_agg(node ORDER BY id), '[]') FROM ("
        "  SELECT id, name, address, runtime, state, problem, memory_limit_mib, "
        "    memory_committed_mib, sandbox_count, warm_count, "
        "    rfc3339(last_heartbeat) AS last_heartbeat, 'worker' AS role, "
        "    sandbox_count AS sandboxes_active, scheduling_status, cpu_model, cpu_count, "
        "    vmm_version, rfc3339(last_heartbeat + lease_ms * interval '1 ms') AS lease_ends_at, "
        "    nullif(progress->>'phase', 'none') AS drain_phase, "
        "    CASE WHEN scheduling_status = 'draining' THEN progress - 'phase' || "
        "      jsonb_build_object('mode', drain_mode, 'started_at', rfc3339(drain_started_at), "
        "        'problems', ARRAY(SELECT p || jsonb_build_object('sandbox_id', "
        "          'sbx_' || (p->>'sandbox_id')) FROM jsonb_array_elements(progress->'problems') "
        "p)) "
        "    END AS drain "
        "  FROM nodes n, drain_progress(n) progress "
        "  WHERE coalesce(id = $1, state <> 'lost' OR last_heartbeat > now() - interval '1 day') "
        "    AND ($2::uuid IS NULL OR id > $2) ORDER BY id LIMIT $3) node",
        DB_ARGS(id, range.after, DB_INT(range.limit + 1)), "nodes", ret, err);
}

int fleet_set_status(const struct actor *actor, const char *action, const char *id,
                     const char *status, const char *mode, struct error *err)
{
    /* Nothing would ever pause its sandboxes. */
    int unleased = !text_equal(status, "terminated")
                       ? 0
                       : core_query("SELECT FROM nodes WHERE id = $1 AND lease_ms IS NULL "
                                    "AND state IN ('starting', 'ready')",
                                    DB_ARGS(id), NULL, err);
    if (unleased != 0)
        return unleased < 0 ? unleased
                            : error_set(err, ERR_CONFLICT,
                                        "the node runs without a lease, as the only one does, "
                                        "and cannot be terminated");
    return audit_change(
        actor, (struct audit_event){.action = action, .target_id = id},
        "SELECT json_strip_nulls(json_build_object('name', name, 'mode', $3::text)) "
        "FROM nodes WHERE id = $1 AND set_scheduling($1, $2, $3, false)",
        DB_ARGS(id, status, mode), "node", NULL, err);
}

/* The one node of a stack has no address in its row. */
int fleet_open_store(struct rpc_channel **ret, struct error *err)
{
    AUTO_ROWS PGresult *row = NULL;
    int count = core_query("SELECT name, store_address FROM nodes "
                           "WHERE state IN ('starting', 'ready') AND store_address IS NOT NULL "
                           "ORDER BY takes_work DESC, random() LIMIT 1",
                           DB_NO_ARGS, &row, err);
    if (count < 0)
        return count;
    *ret = count == 0 ? rpc_channel_open(settings.store_address, &images__images__descriptor)
                      : rpc_channel_open_node(db_text(row, 0, "store_address"),
                                              &images__images__descriptor, db_text(row, 0, "name"));
    return 0;
}
