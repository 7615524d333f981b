#include "core/catalog.h"

#define RUNTIME "(SELECT runtime FROM nodes ORDER BY last_heartbeat DESC LIMIT 1)"

/* A shared template's tag is hidden by the organization's own of that name. */
int catalog_templates(const char *org_id, const char *name, struct range range, json_t **ret,
                      struct error *err)
{
    return core_query_json(
        "SELECT coalesce(json_agg(template ORDER BY template.name), '[]') FROM ("
        "  SELECT name, (array_agg(description ORDER BY org_id))[1] AS description, "
        "    rfc3339(min(created_at)) AS created_at, rfc3339(max(updated_at)) AS updated_at, "
        "    " RUNTIME " AS runtime, array_agg(id) AS ids "
        "  FROM templates WHERE (org_id = $4 OR org_id IS NULL) "
        "    AND ($1::text IS NULL OR name = $1) AND ($2::text IS NULL OR name > $2) "
        "  GROUP BY name ORDER BY name LIMIT $3) named, LATERAL ("
        "  SELECT coalesce(json_agg(json_build_object("
        "      'digest', digest, 'size_bytes', r.size_bytes, 'created_at', rfc3339(r.created_at), "
        "      'shared', t.org_id IS NULL, 'config', c.config, 'disk_mib', c.disk_mib, "
        "      'durable', (SELECT durable_at IS NOT NULL FROM captures WHERE id = c.capture_id), "
        "      'bases', ARRAY(SELECT to_json(b) FROM base_snapshots b "
        "                     WHERE b.digest = r.digest ORDER BY vcpus, memory_mib), "
        "      'tags', ARRAY(SELECT tag FROM template_tags g "
        "        WHERE g.template_id = t.id AND g.digest = r.digest "
        "          AND (t.org_id IS NOT NULL OR NOT EXISTS (SELECT FROM template_tags "
        "            WHERE template_id = ANY (ids) AND template_id <> t.id AND tag = g.tag)) "
        "        ORDER BY tag)) ORDER BY t.org_id, r.created_at DESC), '[]') AS releases "
        "  FROM templates t JOIN template_releases r ON r.template_id = t.id "
        "  LEFT JOIN release_contents c USING (digest) WHERE t.id = ANY (ids)) found, "
        "  LATERAL (SELECT named.*, found.*) template",
        DB_ARGS(name, range.after, DB_INT(range.limit + 1), org_id), "templates", ret, err);
}

#define SELECT_RELEASES                                                                          \
    "SELECT r.id, t.name AS template_name, t.org_id IS NULL AS shared, " RUNTIME " AS runtime, " \
    "  digest AS content_hash, rfc3339(r.created_at) AS created_at, "                            \
    "  ARRAY(SELECT tag FROM template_tags g WHERE g.template_id = t.id "                        \
    "        AND g.digest = r.digest ORDER BY tag) AS tags, "                                    \
    "  ARRAY(SELECT id FROM warm_pools WHERE release_id = r.id AND enabled ORDER BY id) "        \
    "    AS warm_pools "                                                                         \
    "FROM templates t JOIN template_releases r ON r.template_id = t.id "                         \
    "WHERE (t.org_id = $1 OR t.org_id IS NULL) "

int catalog_releases(const char *org_id, const char *name, struct range range, json_t **ret,
                     struct error *err)
{
    return core_query_json(
        "SELECT coalesce(json_agg(found ORDER BY id DESC), '[]') FROM (" SELECT_RELEASES
        "AND ($2::text IS NULL OR t.name = $2) AND r.id < $3 ORDER BY r.id DESC LIMIT $4) found",
        DB_ARGS(org_id, name, range.after ?: UUID_ABOVE_ALL, DB_INT(range.limit + 1)), "releases",
        ret, err);
}

int catalog_release(const char *org_id, const char *id, json_t **ret, struct error *err)
{
    return core_query_json("SELECT to_json(found) FROM (" SELECT_RELEASES "AND r.id = $2) found",
                           DB_ARGS(org_id, id), "release", ret, err);
}

int catalog_runtime(json_t **ret, struct error *err)
{
    return core_query_json("SELECT coalesce(to_json(" RUNTIME "), 'null')", DB_NO_ARGS, "runtime",
                           ret, err);
}
