#include "core/auth.h"

#include "base/log.h"
#include "base/text.h"
#include "core/login.h"
#include "core/user.h"
#include "crypto/sha256.h"
#include "settings/settings.h"

#include <string.h>

void secret_generate(char out[SECRET_SIZE])
{
    unsigned char bytes[SECRET_SIZE / 2];
    random_bytes(bytes, sizeof(bytes));
    text_hex(out, bytes, sizeof(bytes));
    explicit_bzero(bytes, sizeof(bytes));
}

void secret_hash(const char *secret, char out[DIGEST_SIZE])
{
    sha256_hex(secret, strlen(secret), out);
}

int auth_bootstrap(const char *password, struct error *err)
{
    int r = core_query("SELECT FROM users LIMIT 1", DB_NO_ARGS, NULL, err);
    if (r != 0)
        return MIN(r, 0);

    char hash[PASSWORD_HASH_SIZE], org_id[UUID_SIZE], user_id[UUID_SIZE];
    r = login_hash_password(password, hash, err);
    if (r < 0)
        return r;
    uuid_generate(org_id);
    uuid_generate(user_id);
    /* Of replicas that start together, the one that makes the organization makes the user. */
    r = core_query("WITH org AS (INSERT INTO orgs (id, name) VALUES ($1, 'default') "
                   "             ON CONFLICT DO NOTHING RETURNING id) "
                   "INSERT INTO users (id, org_id, email, role, platform_role, password_hash) "
                   "SELECT $2, id, 'root@local', 'organization_admin', 'operator', $3 FROM org",
                   DB_ARGS(org_id, user_id, hash), NULL, err);
    if (r > 0)
        log_info("made the first organization and root@local", LOG_TEXT("org", org_id));
    return MIN(r, 0);
}

static struct principal principal_from(const PGresult *rows)
{
    const char *platform_role = db_text(rows, 0, "platform_role");
    struct principal principal = {
        .is_login = !db_text(rows, 0, "key_id"),
        .role = db_text(rows, 0, "viewer") ? ROLE_MEMBER : ROLE_ADMIN,
        .requests_per_second = db_int(rows, 0, "rate") ?: settings.api_requests_per_second,
    };
    principal.is_admin = principal.is_login && principal.role == ROLE_ADMIN;
    if (principal.is_admin && !text_equal(platform_role, "none"))
        principal.platform_role =
            text_equal(platform_role, "operator") ? PLATFORM_OPERATOR : PLATFORM_OBSERVER;
    text_copy(principal.org_id, UUID_SIZE, db_text(rows, 0, "org_id"));
    text_copy(principal.user_id, UUID_SIZE, db_text(rows, 0, "user_id") ?: "");
    text_copy(principal.key_id, UUID_SIZE, db_text(rows, 0, "key_id") ?: "");
    text_copy(principal.name, ACTOR_SIZE, db_text(rows, 0, "name"));
    text_sanitize(principal.name);
    text_copy(principal.project_id, UUID_SIZE, db_text(rows, 0, "project_id") ?: "");
    text_copy(principal.viewer, UUID_SIZE, db_text(rows, 0, "viewer") ?: "");
    return principal;
}

static int check_hash(const char *hash, const char *surface, const char *project,
                      struct principal *ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = core_query(
        "SELECT o.id AS org_id, t.user_id, t.key_id, coalesce(t.name, u.email) AS name, allowed, "
        "  u.platform_role, viewer, o.quota->>'requests_per_second' AS rate, "
        "  CASE WHEN $3::text IS NULL THEN t.project_id ELSE ("
        "    SELECT id FROM projects WHERE org_id = o.id AND $3 IN (name, id::text) "
        "      AND sees_project(viewer, id)) END AS project_id "
        "FROM (SELECT org_id, user_id, id AS key_id, name, project_id, "
        "             allowed_surfaces ? $2 AS allowed "
        "      FROM api_keys WHERE secret_hash = $1 AND coalesce(expires_at > now(), true) "
        "      UNION ALL SELECT NULL, user_id, NULL, NULL, NULL, true "
        "      FROM login_tokens WHERE token_hash = $1 AND expires_at > now() LIMIT 1) t "
        "  LEFT JOIN users u ON u.id = t.user_id "
        "  JOIN orgs o ON o.id = coalesce(t.org_id, u.org_id), "
        "  coalesce(t.project_id, CASE WHEN u.role = 'member' THEN u.id END) AS viewer "
        /* A member's key for a project works only while they are in it. */
        "WHERE u.disabled IS NOT TRUE AND (t.project_id IS NULL OR u.role IS DISTINCT FROM "
        "'member' "
        "                                  OR sees_project(u.id, t.project_id))",
        DB_ARGS(hash, surface, project), &rows, err);
    if (r < 0)
        return r;
    if (r == 0)
        return error_set(err, ERR_UNAUTHORIZED, "the token is unknown, expired or revoked");
    *ret = principal_from(rows);
    if (!db_bool(rows, 0, "allowed"))
        return error_set(err, ERR_FORBIDDEN, "this API key is not allowed on the %s surface",
                         surface);
    if (project && !*ret->project_id)
        return error_set(err, ERR_NOT_FOUND, "no such project");
    return 0;
}

int auth_check(const char *secret, const char *surface, const char *project, struct principal *ret,
               struct error *err)
{
    if (!digest_is_valid(secret))
        return error_set(err, ERR_UNAUTHORIZED, "the token is not an API key or a login token");
    char hash[DIGEST_SIZE];
    secret_hash(secret, hash);
    return check_hash(hash, surface, project, ret, err);
}

int auth_check_key(const char *key_id, const char *surface, struct principal *ret,
                   struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r =
        core_query("SELECT secret_hash FROM api_keys WHERE id = $1", DB_ARGS(key_id), &rows, err);
    if (r == 0)
        return error_set(err, ERR_UNAUTHORIZED, "the token is unknown, expired or revoked");
    return r < 0 ? r : check_hash(db_text(rows, 0, "secret_hash"), surface, NULL, ret, err);
}

#define IS_OPEN " AND sees_project($2, project_id)"

int auth_check_project(const struct principal *principal, enum resource kind, const char *id,
                       struct error *err)
{
    static const struct {
        const char *name, *sql;
    } kinds[] = {
        [RESOURCE_SANDBOX] = {"sandbox",
                              "SELECT FROM sandboxes WHERE id = $1 AND org_id = $3" IS_OPEN},
        [RESOURCE_OPERATION] =
            {"operation", "SELECT FROM operations o LEFT JOIN sandboxes s ON s.id = sandbox_id "
                          "WHERE o.id = $1 AND o.org_id = $3 "
                          "  AND sees_project($2, coalesce(s.project_id, o.volume_project_id))"},
        [RESOURCE_SNAPSHOT] = {"snapshot",
                               "SELECT FROM snapshots WHERE id = $1 AND org_id = $3" IS_OPEN},
    };
    if (!*principal->viewer)
        return 0;
    int r =
        core_query(kinds[kind].sql, DB_ARGS(id, principal->viewer, principal->org_id), NULL, err);
    return r == 0 ? error_set(err, ERR_NOT_FOUND, "no such %s", kinds[kind].name) : MIN(r, 0);
}

int auth_describe(const struct principal *principal, json_t **ret, struct error *err)
{
    return core_query_json(
        "SELECT json_build_object('user', (SELECT " USER_JSON " FROM users u WHERE id = $2), "
        "  'org', json_build_object('id', id, 'name', name, 'created_at', rfc3339(created_at))) "
        "FROM orgs WHERE id = $1",
        DB_ARGS(principal->org_id, id_or_null(principal->user_id)), "organization", ret, err);
}
