#include "core/tenant.h"

#include "base/text.h"

#define ORG_JSON "json_build_object('id', id, 'name', name, 'created_at', rfc3339(created_at))"
#define PROJECT_JSON                                                             \
    "json_build_object('id', id, 'org_id', org_id, 'name', name, 'created_at', " \
    "rfc3339(created_at))"

static int explain_conflict(int r, const char *what, const char *name, struct error *err)
{
    return r == ERR_CONFLICT ? error_set(err, r, "there is already %s named %s", what, name) : r;
}

int org_create(const struct actor *actor, const char *name, json_t **ret, struct error *err)
{
    char id[UUID_SIZE];
    uuid_generate(id);
    struct actor founder = *actor;
    founder.org_id = id;
    int r = audit_change(&founder, (struct audit_event){.action = "org.create", .target_id = id},
                         "INSERT INTO orgs (id, name) VALUES ($1, $2) RETURNING " ORG_JSON,
                         DB_ARGS(id, name), "organization", ret, err);
    return explain_conflict(r, "an organization", name, err);
}

int org_list(const char *only_id, struct range range, json_t **ret, struct error *err)
{
    return core_query_json("SELECT coalesce(json_agg(" ORG_JSON " ORDER BY id DESC), '[]') FROM ("
                           "  SELECT * FROM orgs WHERE coalesce(id = $1, true) AND id < $2 "
                           "  ORDER BY id DESC LIMIT $3) o",
                           DB_ARGS(only_id, range.after ?: UUID_ABOVE_ALL, DB_INT(range.limit + 1)),
                           "organizations", ret, err);
}

int org_get(const char *id, json_t **ret, struct error *err)
{
    return core_query_json("SELECT " ORG_JSON " FROM orgs WHERE id = $1", DB_ARGS(id),
                           "organization", ret, err);
}

int org_rename(const struct actor *actor, const char *name, json_t **ret, struct error *err)
{
    struct audit_event event = {.action = "org.update", .target_id = actor->org_id};
    int r =
        audit_change(actor, event, "UPDATE orgs SET name = $2 WHERE id = $1 RETURNING " ORG_JSON,
                     DB_ARGS(actor->org_id, name), "organization", ret, err);
    return explain_conflict(r, "an organization", name, err);
}

/* The transaction holds the organization's lock, so no sandbox or snapshot can appear. */
static int check_empty(struct db *transaction, const char *org_id, const char *project_id,
                       struct error *err)
{
    int r = core_query_in(transaction,
                          "SELECT FROM sandboxes WHERE org_id = $1 AND state <> 'deleted' "
                          "  AND (helper_of IS NULL OR $2::uuid IS NULL) "
                          "  AND coalesce(project_id = $2, true) "
                          "UNION ALL SELECT FROM snapshots WHERE org_id = $1 AND project_id = $2 "
                          "UNION ALL SELECT FROM volumes WHERE org_id = $1 "
                          "  AND coalesce(project_id = $2, true) "
                          "UNION ALL SELECT FROM volume_snapshots WHERE org_id = $1 "
                          "  AND project_id = $2 "
                          "LIMIT 1",
                          DB_ARGS(org_id, project_id), NULL, err);
    if (r <= 0)
        return r;
    return error_reason(err, ERR_CONFLICT, "not_empty", "delete the %s first",
                        project_id ? "project's sandboxes, volumes and snapshots"
                                   : "organization's sandboxes and volumes");
}

int org_delete(const struct actor *actor, struct error *err)
{
    if (text_equal(actor->org_id, actor->principal->org_id))
        return error_set(err, ERR_CONFLICT, "the operator's own organization cannot be deleted");
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_JSON json_t *org = NULL;
    if (audit_begin(actor, &transaction, err) < 0 ||
        check_empty(transaction, actor->org_id, NULL, err) < 0 ||
        core_query_json_in(transaction,
                           "WITH a AS (DELETE FROM sandboxes WHERE org_id = $1), "
                           "     b AS (DELETE FROM snapshots WHERE org_id = $1), "
                           "     c AS (DELETE FROM template_defaults WHERE org_id = $1), "
                           "     d AS (DELETE FROM api_keys WHERE org_id = $1), "
                           "     e AS (DELETE FROM users WHERE org_id = $1) "
                           "DELETE FROM orgs WHERE id = $1 RETURNING " ORG_JSON,
                           DB_ARGS(actor->org_id), "organization", &org, err) < 0)
        return error_failure(err->code);
    struct audit_event event = {.action = "org.delete", .target_id = actor->org_id, .details = org};
    return audit_commit(&transaction, actor, &event, err);
}

int org_of(enum resource kind, const char *id, char ret[UUID_SIZE], struct error *err)
{
    bool is_sandbox = kind == RESOURCE_SANDBOX;
    AUTO_JSON json_t *org_id = NULL;
    int r = core_query_json(is_sandbox ? "SELECT to_json(org_id) FROM sandboxes WHERE id = $1"
                                       : "SELECT to_json(org_id) FROM operations WHERE id = $1",
                            DB_ARGS(id), is_sandbox ? "sandbox" : "operation", &org_id, err);
    if (r == 0)
        text_copy(ret, UUID_SIZE, json_string_value(org_id));
    return r;
}

static struct audit_event project_event(const char *action, const char *id)
{
    return (struct audit_event){.action = action, .target_id = id, .project_id = id};
}

int project_create(const struct actor *actor, const char *name, json_t **ret, struct error *err)
{
    char id[UUID_SIZE];
    uuid_generate(id);
    int r = audit_change(actor, project_event("project.create", id),
                         "INSERT INTO projects (id, org_id, name) "
                         "SELECT $1, id, $3 FROM orgs WHERE id = $2 RETURNING " PROJECT_JSON,
                         DB_ARGS(id, actor->org_id, name), "organization", ret, err);
    return explain_conflict(r, "a project", name, err);
}

int project_list(const char *org_id, const char *viewer, struct range range, json_t **ret,
                 struct error *err)
{
    return core_query_json(
        "SELECT coalesce(json_agg(" PROJECT_JSON " ORDER BY id DESC), '[]') FROM ("
        "  SELECT * FROM projects WHERE org_id = $1 AND id < $2 AND sees_project($4, id) "
        "  ORDER BY id DESC LIMIT $3) p",
        DB_ARGS(org_id, range.after ?: UUID_ABOVE_ALL, DB_INT(range.limit + 1), id_or_null(viewer)),
        "projects", ret, err);
}

int project_get(const char *org_id, const char *id, json_t **ret, struct error *err)
{
    return core_query_json("SELECT " PROJECT_JSON " FROM projects WHERE org_id = $1 AND id = $2",
                           DB_ARGS(org_id, id), "project", ret, err);
}

static int check_not_default(const struct actor *actor, const char *id, struct error *err)
{
    if (!text_equal(id, actor->org_id))
        return 0;
    return error_reason(err, ERR_CONFLICT, "default_project",
                        "the default project stays as it is, with every user as a member");
}

int project_rename(const struct actor *actor, const char *id, const char *name, json_t **ret,
                   struct error *err)
{
    if (check_not_default(actor, id, err) < 0)
        return ERR_CONFLICT;
    int r = audit_change(
        actor, project_event("project.update", id),
        "UPDATE projects SET name = $3 WHERE org_id = $1 AND id = $2 RETURNING " PROJECT_JSON,
        DB_ARGS(actor->org_id, id, name), "project", ret, err);
    return explain_conflict(r, "a project", name, err);
}

int project_delete(const struct actor *actor, const char *id, struct error *err)
{
    AUTO_ROLLBACK struct db *transaction = NULL;
    AUTO_JSON json_t *project = NULL;
    if (check_not_default(actor, id, err) < 0 || audit_begin(actor, &transaction, err) < 0 ||
        check_empty(transaction, actor->org_id, id, err) < 0 ||
        core_query_json_in(
            transaction,
            "DELETE FROM projects WHERE org_id = $1 AND id = $2 RETURNING " PROJECT_JSON,
            DB_ARGS(actor->org_id, id), "project", &project, err) < 0)
        return error_failure(err->code);
    struct audit_event event = project_event("project.delete", id);
    event.details = project;
    return audit_commit(&transaction, actor, &event, err);
}

#define WITH_PAIR                                                                               \
    "WITH pair AS (SELECT u.id AS user_id, p.id AS project_id, email FROM projects p, users u " \
    "              WHERE p.org_id = $1 AND p.id = $2 AND u.org_id = $1 AND u.id = $3), "
#define SELECT_PAIR " SELECT json_build_object('email', email) FROM pair"

int project_set_member(const struct actor *actor, const char *id, const char *user_id,
                       bool is_member, struct error *err)
{
    static const char add[] =
        WITH_PAIR "added AS (INSERT INTO project_members SELECT user_id, project_id FROM pair "
                  "          ON CONFLICT DO NOTHING)" SELECT_PAIR;
    static const char remove[] =
        WITH_PAIR "removed AS (DELETE FROM project_members WHERE (user_id, project_id) IN ("
                  "            SELECT user_id, project_id FROM pair))" SELECT_PAIR;
    struct audit_event event = {.action =
                                    is_member ? "project.add_member" : "project.remove_member",
                                .target_id = user_id,
                                .project_id = id};
    return check_not_default(actor, id, err)
               ?: audit_change(actor, event, is_member ? add : remove,
                               DB_ARGS(actor->org_id, id, user_id), "project or user", NULL, err);
}
