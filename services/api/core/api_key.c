#include "core/api_key.h"

#include "base/text.h"

#define KEY_JSON                                                                     \
    "json_build_object('id', id, 'org_id', org_id, 'user_id', user_id, "             \
    "'project_id', project_id, 'name', name, 'allowed_surfaces', allowed_surfaces, " \
    "'expires_at', rfc3339(expires_at), 'created_at', rfc3339(created_at))"

static int check_spec(struct db *transaction, const char *org_id, const struct api_key_spec *spec,
                      struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query_in(
        transaction,
        "SELECT CASE WHEN o.id IS NULL THEN 'organization' "
        "            WHEN $2::uuid IS NOT NULL AND u.id IS NULL THEN 'user' "
        "            WHEN $3::uuid IS NOT NULL AND p.id IS NULL THEN 'project' END AS missing, "
        "  u.role = 'member' AND p.id IS NOT NULL AND NOT sees_project(u.id, p.id) AS is_outside, "
        "  $4::timestamptz <= now() AS has_expired "
        "FROM (SELECT) one LEFT JOIN orgs o ON o.id = $1 "
        "  LEFT JOIN users u ON u.id = $2 AND u.org_id = $1 "
        "  LEFT JOIN projects p ON p.id = $3 AND p.org_id = $1",
        DB_ARGS(org_id, spec->user_id, spec->project_id, spec->expires_at), &rows, err);
    if (r < 0)
        return r;
    if (db_text(rows, 0, "missing"))
        return error_set(err, ERR_NOT_FOUND, "no such %s", db_text(rows, 0, "missing"));
    if (db_bool(rows, 0, "is_outside"))
        return error_set(err, ERR_INVALID, "the user is not a member of the project");
    if (db_bool(rows, 0, "has_expired"))
        return error_set(err, ERR_INVALID, "`expires_at` is in the past");
    return 0;
}

int api_key_create(const struct actor *actor, const struct api_key_spec *spec,
                   char secret[SECRET_SIZE], json_t **ret, struct error *err)
{
    char id[UUID_SIZE], hash[DIGEST_SIZE];
    uuid_generate(id);
    secret_generate(secret);
    secret_hash(secret, hash);
    AUTO_FREE char *surfaces = json_format(spec->surfaces);
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_JSON json_t *key = NULL;
    int r = audit_begin(actor, &transaction, err)
                ?: check_spec(transaction, actor->org_id, spec, err)
                ?: core_query_json_in(
                       transaction,
                       "INSERT INTO api_keys (id, org_id, user_id, name, allowed_surfaces, "
                       "                      secret_hash, project_id, expires_at) "
                       "VALUES ($1, $2, $3, $4, $5, $6, $7, $8) RETURNING " KEY_JSON,
                       DB_ARGS(id, actor->org_id, spec->user_id, spec->name, surfaces, hash,
                               spec->project_id, spec->expires_at),
                       "API key", &key, err);
    struct audit_event event = {.action = "api_key.create",
                                .target_id = id,
                                .project_id = spec->project_id,
                                .details = key};
    if (r < 0 || audit_commit(&transaction, actor, &event, err) < 0)
        return error_failure(err->code);
    *ret = take(&key);
    return 0;
}

int api_key_list(const char *org_id, json_t **ret, struct error *err)
{
    return core_query_json("SELECT coalesce(json_agg(" KEY_JSON " ORDER BY id DESC), '[]') "
                           "FROM api_keys WHERE org_id = $1",
                           DB_ARGS(org_id), "API keys", ret, err);
}

int api_key_delete(const struct actor *actor, const char *id, struct error *err)
{
    return audit_change(actor, (struct audit_event){.action = "api_key.revoke", .target_id = id},
                        "DELETE FROM api_keys WHERE org_id = $1 AND id = $2 RETURNING " KEY_JSON,
                        DB_ARGS(actor->org_id, id), "API key", NULL, err);
}
