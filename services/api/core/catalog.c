#include "core/catalog.h"

#define RUNTIME "(SELECT runtime FROM nodes ORDER BY last_heartbeat DESC LIMIT 1)"

int catalog_templates(const char *name, struct range range, json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT coalesce(json_agg(template ORDER BY name), '[]') FROM ("
        "  SELECT name, rfc3339(min(created_at)) AS created_at, "
        "         rfc3339(max(created_at)) AS updated_at, " RUNTIME " AS runtime, "
        "         json_agg(json_build_object("
        "           'digest', digest, 'size_bytes', size_bytes, 'created_at', rfc3339(created_at), "
        "           'tags', ARRAY(SELECT tag FROM template_tags t "
        "                         WHERE t.name = r.name AND t.digest = r.digest ORDER BY tag)) "
        "           ORDER BY created_at DESC) AS releases "
        "  FROM template_releases r "
        "  WHERE ($1::text IS NULL OR name = $1) AND ($2::text IS NULL OR name > $2) "
        "  GROUP BY name ORDER BY name LIMIT $3) template",
        DB_ARGS(name, range.after, DB_INT(range.limit + 1)), "templates", ret, err);
}

int catalog_nodes(const char *id, struct range range, json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT coalesce(json_agg(node ORDER BY id), '[]') FROM ("
        "  SELECT id, name, address, runtime, state, problem, memory_limit_mib, "
        "         memory_committed_mib, sandbox_count, warm_count, "
        "         rfc3339(last_heartbeat) AS last_heartbeat "
        "  FROM nodes WHERE ($1::uuid IS NULL OR id = $1) AND ($2::uuid IS NULL OR id > $2) "
        "  ORDER BY id LIMIT $3) node",
        DB_ARGS(id, range.after, DB_INT(range.limit + 1)), "nodes", ret, err);
}

int catalog_runtime(json_t **ret, struct error *err)
{
    return core_query_json("SELECT coalesce(to_json(" RUNTIME "), 'null')", DB_NO_ARGS, "runtime",
                           ret, err);
}
