#include "core/lineup.h"

#include "settings/settings.h"

/* In all of these $1 is the organization, and $2 the sizes of the settings. */

/* The builds of `templates t`. */
#define BUILDS                                                                              \
    "SELECT b.id, b.state, rfc3339(b.created_at) AS created_at, "                           \
    "  rfc3339(b.completed_at) AS completed_at, size.*, config->'max_vcpus' AS max_vcpus, " \
    "  config->'max_memory_mib' AS max_memory_mib, coalesce(g.tags, '{}') AS tags "         \
    "FROM builds_of(t) b CROSS JOIN size_for(config, b.disk_mib, $2) size LEFT JOIN ("      \
    "  SELECT build_id, array_agg(tag ORDER BY tag) AS tags FROM tagged_builds "            \
    "  WHERE template_id = t.id GROUP BY build_id) g ON g.build_id = b.id"

#define WITH_USES                                                                              \
    "WITH uses AS (SELECT template_name(template) AS name, count(*), max(created_at) AS last " \
    "  FROM sandboxes s WHERE org_id = $1 AND helper_of IS NULL "                              \
    "    AND NOT EXISTS (SELECT FROM build_sandboxes WHERE sandbox_id = s.id) GROUP BY 1) "

#define SUMMARY                                                                                \
    "(SELECT json_build_object('name', t.name, 'description', t.description, "                 \
    "  'shared', t.org_id IS NULL, 'is_published', t.org_id IS NULL OR EXISTS ("               \
    "    SELECT FROM template_releases own JOIN template_releases other USING (name, digest) " \
    "      JOIN templates o ON o.id = other.template_id "                                      \
    "    WHERE own.template_id = t.id AND o.org_id IS NULL), "                                 \
    "  'created_at', rfc3339(t.created_at), 'updated_at', rfc3339(t.updated_at), "             \
    "  'build_count', count(*), 'sandbox_count', coalesce(u.count, 0), "                       \
    "  'last_used_at', rfc3339(u.last), "                                                      \
    "  'default_build', (json_agg(build) FILTER (WHERE 'latest' = ANY (tags)))->0, "           \
    "  'shown_build', (json_agg(build ORDER BY 'latest' = ANY (tags) DESC, "                   \
    "                           state = 'succeeded' DESC, build.id DESC))->0) "                \
    " FROM (" BUILDS ") build)"

static char *default_sizes(void)
{
    AUTO_JSON json_t *sizes = json_pack(
        "{s:I, s:I, s:I}", "vcpus", (json_int_t)settings.default_vcpus, "memory_mib",
        (json_int_t)settings.default_memory_mib, "disk_mib", (json_int_t)settings.default_disk_mib);
    return json_format(sizes);
}

int lineup_list(const char *org_id, bool shared, struct range range, json_t **ret,
                struct error *err)
{
    AUTO_FREE char *sizes = default_sizes();
    return core_query_json(
        WITH_USES "SELECT coalesce(json_agg(summary ORDER BY name), '[]') FROM ("
                  "  SELECT t.name, " SUMMARY " AS summary "
                  "  FROM templates t LEFT JOIN uses u USING (name) "
                  "  WHERE CASE WHEN $3 THEN t.org_id IS NULL ELSE t.org_id = $1 END "
                  "    AND coalesce(t.name > $4, true) ORDER BY t.name LIMIT $5) page",
        DB_ARGS(org_id, sizes, shared ? "t" : "f", range.after, DB_INT(range.limit + 1)),
        "templates", ret, err);
}

int lineup_get(const char *org_id, const char *name, json_t **ret, struct error *err)
{
    AUTO_FREE char *sizes = default_sizes();
    return core_query_json(
        WITH_USES "SELECT " SUMMARY " FROM find_template($1, $3) t LEFT JOIN uses u ON u.name = $3",
        DB_ARGS(org_id, sizes, name), "template", ret, err);
}

int lineup_builds(const char *org_id, const char *name, const json_t *states, const json_t *tags,
                  struct range range, json_t **ret, struct error *err)
{
    AUTO_FREE char *sizes = default_sizes();
    AUTO_FREE char *state_list = json_format(states), *tag_list = json_format(tags);
    return core_query_json("SELECT (SELECT coalesce(json_agg(page ORDER BY id DESC), '[]') FROM ("
                           "  SELECT * FROM (" BUILDS ") build WHERE id < $4 "
                           "    AND ($5::jsonb = '[]' OR $5::jsonb ? state) AND ($6::jsonb = '[]' "
                           "OR $6::jsonb ?| tags) "
                           "  ORDER BY id DESC LIMIT $7) page) FROM find_template($1, $3) t",
                           DB_ARGS(org_id, sizes, name, range.after ?: UUID_ABOVE_ALL, state_list,
                                   tag_list, DB_INT(range.limit + 1)),
                           "template", ret, err);
}

int lineup_build(const char *org_id, const char *name, const char *id, json_t **ret,
                 struct error *err)
{
    AUTO_FREE char *sizes = default_sizes();
    return core_query_json("SELECT to_json(build) FROM find_template($1, $3) t, "
                           "LATERAL (" BUILDS ") build WHERE build.id = $4",
                           DB_ARGS(org_id, sizes, name, id), "build", ret, err);
}

int lineup_tags(const char *org_id, const char *name, json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT (SELECT coalesce(json_agg(json_build_object('tag', tag, 'build_id', build_id, "
        "    'assigned_at', rfc3339(assigned_at)) ORDER BY tag), '[]') "
        "  FROM tagged_builds WHERE template_id = t.id) FROM find_template($1, $2) t",
        DB_ARGS(org_id, name), "template", ret, err);
}

int lineup_release(const char *org_id, const char *reference, json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT json_build_object('shared', t.org_id IS NULL, 'max_vcpus', config->'max_vcpus', "
        "  'max_memory_mib', config->'max_memory_mib') "
        "FROM find_release($1, $2) r JOIN templates t ON t.id = r.template_id "
        "  LEFT JOIN release_contents USING (digest)",
        DB_ARGS(org_id, reference), "template", ret, err);
}
