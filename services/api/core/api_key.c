#include "core/api_key.h"

#include "base/log.h"

#define KEY_JSON                                                                       \
    "json_build_object('id', id, 'org_id', org_id, 'user_id', user_id, 'name', name, " \
    "'allowed_surfaces', allowed_surfaces, 'created_at', rfc3339(created_at))"

int api_key_create(const char *org_id, const struct api_key_spec *spec, char secret[SECRET_SIZE],
                   json_t **ret, struct error *err)
{
    char id[UUID_SIZE], hash[DIGEST_SIZE];
    uuid_generate(id);
    secret_generate(secret);
    secret_hash(secret, hash);
    AUTO_FREE char *surfaces = json_format(spec->surfaces);
    int r = core_query_json(
        "INSERT INTO api_keys (id, org_id, user_id, name, allowed_surfaces, secret_hash) "
        "SELECT $1, $2::uuid, $3::uuid, $4, $5, $6 "
        "WHERE $3 IS NULL OR EXISTS (SELECT FROM users WHERE id = $3 AND org_id = $2) "
        "RETURNING " KEY_JSON,
        DB_ARGS(id, org_id, spec->user_id, spec->name, surfaces, hash), "user", ret, err);
    if (r == 0)
        log_info("API key created", LOG_TEXT("org", org_id), LOG_TEXT("key", id));
    return r;
}

int api_key_list(const char *org_id, json_t **ret, struct error *err)
{
    return core_query_json("SELECT coalesce(json_agg(" KEY_JSON " ORDER BY id DESC), '[]') "
                           "FROM api_keys WHERE org_id = $1",
                           DB_ARGS(org_id), "API keys", ret, err);
}

int api_key_delete(const char *org_id, const char *id, struct error *err)
{
    int r = core_query("DELETE FROM api_keys WHERE org_id = $1 AND id = $2", DB_ARGS(org_id, id),
                       NULL, err);
    if (r < 0)
        return r;
    if (r == 0)
        return error_set(err, ERR_NOT_FOUND, "no such API key");
    log_info("API key deleted", LOG_TEXT("org", org_id), LOG_TEXT("key", id));
    return 0;
}
