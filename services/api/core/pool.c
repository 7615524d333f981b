#include "core/pool.h"

#include "settings/settings.h"

/* A node takes one more, for SPACE_WARM_POOL_SIZE. */
#define POOLS_MAX 63

#define POOL_JSON                                                                                  \
    "json_build_object('id', w.id, 'template_name', t.name, 'org_id', t.org_id, "                  \
    "  'template_release_id', r.id, 'content_hash', r.digest, 'vcpu', w.vcpus, "                   \
    "  'memory_mib', w.memory_mib, 'disk_mib', w.disk_mib, 'target_ready_slots', target, "         \
    "  'refill_per_tick', refill_per_tick, 'max_warming_slots', max_warming, 'enabled', enabled, " \
    "  'managed_by', managed_by, 'warming_slots', warming, 'ready_slots', ready, "                 \
    "  'problem', problem, 'claimed_slots', (SELECT count(*) FROM sandboxes s "                    \
    "    WHERE template_digest = r.digest AND state <> 'deleted' "                                 \
    "      AND state IN ('running', 'paused') "                                                    \
    "      AND (s.vcpus, s.memory_mib, s.disk_mib) = (w.vcpus, w.memory_mib, w.disk_mib)))"
#define POOL_TABLES                                                       \
    " FROM warm_pools w JOIN template_releases r ON r.id = w.release_id " \
    "JOIN templates t ON t.id = r.template_id "

#define POLICY_JSON                                                                              \
    "json_build_object('id', p.id, 'template_name', t.name, 'org_id', t.org_id, 'vcpu', vcpus, " \
    "  'memory_mib', memory_mib, 'min_ready_slots', min_ready, 'max_ready_slots', max_ready, "   \
    "  'retain_releases', retain_releases, 'refill_per_tick', refill_per_tick, "                 \
    "  'max_warming_slots', max_warming, 'enabled', enabled)"
#define POLICY_TABLES " FROM warm_pool_policies p JOIN templates t ON t.id = p.template_id "

int pool_list(json_t **ret, struct error *err)
{
    return core_query_json("SELECT coalesce(json_agg(" POOL_JSON
                           " ORDER BY w.id), '[]')" POOL_TABLES,
                           DB_NO_ARGS, "pools", ret, err);
}

int pool_policy_list(json_t **ret, struct error *err)
{
    return core_query_json("SELECT coalesce(json_agg(" POLICY_JSON
                           " ORDER BY p.id), '[]')" POLICY_TABLES,
                           DB_NO_ARGS, "policies", ret, err);
}

/* Operators share an organization, whose lock the transaction has. So the count is exact. */
static int check_count(struct db *transaction, struct error *err)
{
    int r = core_query_in(transaction,
                          "SELECT WHERE (SELECT count(*) FROM warm_pools "
                          "              WHERE enabled AND managed_by = 'manual') "
                          "  + (SELECT coalesce(sum(retain_releases), 0) FROM warm_pool_policies "
                          "     WHERE enabled) > $1",
                          DB_ARGS(DB_INT(POOLS_MAX)), NULL, err);
    if (r <= 0)
        return r;
    return error_reason(err, ERR_CONFLICT, "too_many_pools",
                        "at most %d pools can be enabled, with `retain_releases` for each policy",
                        POOLS_MAX);
}

/* `row` has the id that `sql` describes. */
static int finish(struct db **transaction, const struct actor *actor, const char *action,
                  const char *sql, const PGresult *row, json_t **ret, struct error *err)
{
    const char *id = db_text(row, 0, "id");
    AUTO_JSON json_t *made = NULL;
    if (check_count(*transaction, err) < 0 ||
        core_query_json_in(*transaction, sql, DB_ARGS(id), "pool", &made, err) < 0)
        return error_failure(err->code);
    struct audit_event event = {.action = action, .target_id = id, .details = made};
    int r = audit_commit(transaction, actor, &event, err);
    if (r == 0)
        *ret = take(&made);
    return r;
}

static int find_release(struct db *transaction, const char *org_id, const struct pool_spec *spec,
                        PGresult **ret, struct error *err)
{
    AUTO_FREE char *reference = xasprintf("%s%s%s", spec->template_name,
                                          spec->digest ? "@sha256:" : "", spec->digest ?: "");
    int r = core_query_in(transaction,
                          "SELECT r.id, coalesce(c.disk_mib, (r.size_bytes + 1048575) / 1048576) "
                          "  AS least_disk_mib, c.disk_mib "
                          "FROM find_release($1, $2) r JOIN templates t ON t.id = r.template_id "
                          "LEFT JOIN release_contents c USING (digest) FOR UPDATE OF t",
                          DB_ARGS(org_id, reference), ret, err);
    if (r == 0)
        return error_set(err, ERR_NOT_FOUND, "%s names no release, or more than one", reference);
    return MIN(r, 0);
}

int pool_put(const struct actor *actor, const struct pool_spec *spec, json_t **ret,
             struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_ROWS PGresult *release = NULL, *row = NULL;
    if (audit_begin(actor, &transaction, err) < 0 ||
        find_release(transaction, spec->org_id ?: actor->org_id, spec, &release, err) < 0)
        return error_failure(err->code);
    int64_t least_mib = db_int(release, 0, "least_disk_mib");
    int64_t disk_mib =
        spec->disk_mib ?: MAX(settings.default_disk_mib, db_int(release, 0, "disk_mib"));
    if (disk_mib < least_mib)
        return error_set(err, ERR_INVALID,
                         "the disk is too small: this release needs `disk_mib` %d", (int)least_mib);
    if (core_query_in(transaction,
                      "INSERT INTO warm_pools (release_id, vcpus, memory_mib, disk_mib, target, "
                      "  refill_per_tick, max_warming, enabled, managed_by) "
                      "VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 'manual') "
                      "ON CONFLICT (release_id, vcpus, memory_mib, disk_mib) DO UPDATE "
                      "SET target = $5, refill_per_tick = $6, max_warming = $7, enabled = $8, "
                      "  managed_by = 'manual' RETURNING id",
                      DB_ARGS(db_text(release, 0, "id"), DB_INT(spec->vcpus),
                              DB_INT(spec->memory_mib), DB_INT(disk_mib), DB_INT(spec->target),
                              DB_INT(spec->refill_per_tick), DB_INT(spec->max_warming),
                              spec->enabled ? "t" : "f"),
                      &row, err) < 0)
        return error_failure(err->code);
    return finish(&transaction, actor, "warm_pool.update",
                  "SELECT " POOL_JSON POOL_TABLES "WHERE w.id = $1", row, ret, err);
}

int pool_disable(const struct actor *actor, const char *id, struct error *err)
{
    return audit_change(
        actor, (struct audit_event){.action = "warm_pool.disable", .target_id = id},
        "UPDATE warm_pools SET enabled = false, managed_by = 'manual' WHERE id = $1 "
        "RETURNING json_build_object('template_release_id', release_id)",
        DB_ARGS(id), "pool", NULL, err);
}

int pool_policy_put(const struct actor *actor, const struct pool_spec *spec, json_t **ret,
                    struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_ROWS PGresult *row = NULL;
    int r =
        audit_begin(actor, &transaction, err)
            ?: core_query_in(
                   transaction,
                   "WITH t AS (SELECT id FROM templates WHERE name = $2 "
                   "    AND (org_id = $1 OR org_id IS NULL) ORDER BY org_id LIMIT 1 FOR UPDATE), "
                   "  freed AS (DELETE FROM warm_pools w USING template_releases r, t "
                   "    WHERE r.id = w.release_id AND r.template_id = t.id AND $10 "
                   "      AND NOT w.enabled AND w.vcpus = $3 AND w.memory_mib = $4) "
                   "INSERT INTO warm_pool_policies (template_id, vcpus, memory_mib, min_ready, "
                   "  max_ready, retain_releases, refill_per_tick, max_warming, enabled) "
                   "SELECT id, $3, $4, $5, $6, $7, $8, $9, $10 FROM t "
                   "ON CONFLICT (template_id, vcpus, memory_mib) DO UPDATE "
                   "SET min_ready = $5, max_ready = $6, retain_releases = $7, "
                   "  refill_per_tick = $8, max_warming = $9, enabled = $10 RETURNING id",
                   DB_ARGS(spec->org_id ?: actor->org_id, spec->template_name, DB_INT(spec->vcpus),
                           DB_INT(spec->memory_mib), DB_INT(spec->min_ready),
                           DB_INT(spec->max_ready), DB_INT(spec->retain_releases),
                           DB_INT(spec->refill_per_tick), DB_INT(spec->max_warming),
                           spec->enabled ? "t" : "f"),
                   &row, err);
    if (r <= 0)
        return r ?: error_set(err, ERR_NOT_FOUND, "no such template");
    return finish(&transaction, actor, "warm_pool_policy.update",
                  "SELECT " POLICY_JSON POLICY_TABLES "WHERE p.id = $1", row, ret, err);
}
