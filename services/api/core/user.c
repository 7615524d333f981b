#include "core/user.h"

#include "base/text.h"
#include "core/login.h"

char *user_normal_email(const char *typed)
{
    AUTO_FREE char *lower = xstrdup(typed);
    return xstrdup(text_trim(text_lower(lower)));
}

static bool is_operator(const struct principal *principal)
{
    return principal->platform_role == PLATFORM_OPERATOR;
}

/* Operators stay in one organization. Another's administrators are no concern of theirs, and its
 * deletion cannot take the last of them. */
static int check_platform_role(const struct actor *actor, const struct user_spec *spec,
                               struct error *err)
{
    if (spec->platform_role && !is_operator(actor->principal))
        return error_set(err, ERR_FORBIDDEN, "only an operator may set `platform_role`");
    if (text_equal(spec->platform_role ?: "", "operator") &&
        !text_equal(actor->org_id, actor->principal->org_id))
        return error_set(err, ERR_INVALID, "operators must be in the operator's own organization");
    return 0;
}

static int check_roles_agree(const json_t *user, struct error *err)
{
    if (text_equal(json_get_text(user, "role"), "member") &&
        !text_equal(json_get_text(user, "platform_role"), "none"))
        return error_set(err, ERR_INVALID, "a member's `platform_role` must be \"none\"");
    return 0;
}

int user_create(const struct actor *actor, const struct user_spec *spec, json_t **ret,
                struct error *err)
{
    char id[UUID_SIZE], hash[PASSWORD_HASH_SIZE];
    uuid_generate(id);
    AUTO_FREE char *email = user_normal_email(spec->email);
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_JSON json_t *user = NULL;
    int r = check_platform_role(actor, spec, err)
                ?: login_hash_password(spec->password, hash, err)
                ?: audit_begin(actor, &transaction, err)
                ?: core_query_json_in(
                       transaction,
                       "INSERT INTO users AS u (id, org_id, email, role, platform_role, disabled, "
                       "                        password_hash) "
                       "SELECT $1, id, $3, $4, $5, $6, $7 FROM orgs WHERE id = $2 "
                       "RETURNING " USER_JSON,
                       DB_ARGS(id, actor->org_id, email, spec->role ?: "member",
                               spec->platform_role ?: "none",
                               json_is_true(spec->disabled) ? "t" : "f", hash),
                       "organization", &user, err);
    if (r == ERR_CONFLICT)
        return error_set(err, r, "there is already a user with this email");
    struct audit_event event = {.action = "user.create", .target_id = id, .details = user};
    if (r < 0 || check_roles_agree(user, err) < 0 ||
        audit_commit(&transaction, actor, &event, err) < 0)
        return error_failure(err->code);
    *ret = take(&user);
    return 0;
}

int user_list(const char *org_id, const char *project_id, struct range range, json_t **ret,
              struct error *err)
{
    return core_query_json(
        "SELECT coalesce((SELECT json_agg(" USER_JSON " ORDER BY id DESC) FROM ("
        "  SELECT * FROM users WHERE org_id = $1 AND id < $2 "
        "    AND sees_project(id, p.id) ORDER BY id DESC LIMIT $3) u), '[]') "
        "FROM projects p WHERE org_id = $1 AND id = coalesce($4, $1)",
        DB_ARGS(org_id, range.after ?: UUID_ABOVE_ALL, DB_INT(range.limit + 1), project_id),
        "project", ret, err);
}

static int find(struct db *transaction, const struct principal *caller, const char *id,
                json_t **ret, struct error *err)
{
    return core_query_json_in(
        transaction,
        "SELECT " USER_JSON " FROM users u WHERE id = $1 AND coalesce(org_id = $2, true)",
        DB_ARGS(id, is_operator(caller) ? NULL : caller->org_id), "user", ret, err);
}

int user_get(const struct principal *caller, const char *id, json_t **ret, struct error *err)
{
    return find(NULL, caller, id, ret, err);
}

/* A change to one user, under their organization's lock. */
struct change {
    struct db *transaction;
    struct actor actor;
    char org_id[UUID_SIZE];
    json_t *before;
};

static void change_free(struct change *change)
{
    db_rollback(&change->transaction);
    json_decref(change->before);
}

static bool was_operator(const struct change *change)
{
    return text_equal(json_get_text(change->before, "platform_role"), "operator");
}

static int change_begin(struct change *change, const struct actor *actor, const char *id,
                        struct error *err)
{
    AUTO_JSON json_t *user = NULL;
    int r = find(NULL, actor->principal, id, &user, err);
    if (r < 0)
        return r;
    text_copy(change->org_id, UUID_SIZE, json_get_text(user, "org_id"));
    change->actor = *actor;
    change->actor.org_id = change->org_id;
    r = audit_begin(&change->actor, &change->transaction, err)
            ?: find(change->transaction, actor->principal, id, &change->before, err);
    if (r == 0 && was_operator(change) && !is_operator(actor->principal))
        return error_set(err, ERR_FORBIDDEN, "only an operator may change an operator");
    return r;
}

static int change_commit(struct change *change, const struct audit_event *event, struct error *err)
{
    if (was_operator(change) || !is_operator(change->actor.principal)) {
        int r = core_query_in(change->transaction,
                              "SELECT FROM users WHERE org_id = $1 AND NOT disabled "
                              "  AND role = 'organization_admin' "
                              "  AND (platform_role = 'operator' OR NOT $2) LIMIT 1",
                              DB_ARGS(change->org_id, was_operator(change) ? "t" : "f"), NULL, err);
        if (r <= 0)
            return r
                       ?: error_reason(err, ERR_CONFLICT, "last_administrator",
                                       "this would leave no %s: appoint another first",
                                       was_operator(change) ? "operator" : "administrator");
    }
    return audit_commit(&change->transaction, &change->actor, event, err);
}

/* Whoever sets a user's password can log in with their rights. */
static int check_password_change(const struct change *change, const struct user_spec *spec,
                                 struct error *err)
{
    if (spec->password && change->actor.principal->platform_role == PLATFORM_NONE &&
        !text_equal(json_get_text(change->before, "platform_role"), "none"))
        return error_set(err, ERR_FORBIDDEN,
                         "only an observer or an operator may set an observer's password");
    return 0;
}

int user_update(const struct actor *actor, const char *id, const struct user_spec *spec,
                json_t **ret, struct error *err)
{
    char hash[PASSWORD_HASH_SIZE];
    if (spec->password && login_hash_password(spec->password, hash, err) < 0)
        return error_failure(err->code);
    const char *disabled = !spec->disabled ? NULL : json_is_true(spec->disabled) ? "t" : "f";
    AUTO(change_free) struct change change = {0};
    AUTO_JSON json_t *user = NULL;
    int r = change_begin(&change, actor, id, err)
                ?: check_platform_role(&change.actor, spec, err)
                ?: check_password_change(&change, spec, err)
                ?: core_query_json_in(
                       change.transaction,
                       "WITH ended AS (DELETE FROM login_tokens "
                       "               WHERE user_id = $1 AND ($4::boolean OR $5::text IS NOT NULL)) "
                       "UPDATE users u SET role = coalesce($2, role), "
                       "  platform_role = coalesce($3, CASE $2 WHEN 'member' THEN 'none' END, "
                       "                           platform_role), "
                       "  disabled = coalesce($4, disabled), "
                       "  password_hash = coalesce($5, password_hash) "
                       "WHERE id = $1 RETURNING " USER_JSON,
                       DB_ARGS(id, spec->role, spec->platform_role, disabled,
                               spec->password ? hash : NULL),
                       "user", &user, err)
                ?: check_roles_agree(user, err);
    if (r < 0)
        return r;
    AUTO_JSON json_t *details = json_pack("{s:O, s:O, s:b}", "before", change.before, "after", user,
                                          "password_changed", spec->password != NULL);
    r = change_commit(
        &change,
        &(struct audit_event){.action = "user.update", .target_id = id, .details = details}, err);
    if (r == 0)
        *ret = take(&user);
    return r;
}

int user_delete(const struct actor *actor, const char *id, struct error *err)
{
    AUTO(change_free) struct change change = {0};
    if (change_begin(&change, actor, id, err) < 0 ||
        core_query_in(change.transaction, "DELETE FROM users WHERE id = $1", DB_ARGS(id), NULL,
                      err) < 0)
        return error_failure(err->code);
    struct audit_event event = {.action = "user.delete", .target_id = id, .details = change.before};
    return change_commit(&change, &event, err);
}
