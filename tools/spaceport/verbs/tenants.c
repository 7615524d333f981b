/* Organizations, projects and users. */
#include "base/text.h"
#include "client/reply.h"
#include "verbs/admin.h"
#include "verbs/print.h"
#include "verbs/request.h"
#include "json/json.h"

static int create_named(struct client *client, const struct args *args, const char *path,
                        struct error *err)
{
    AUTO_JSON json_t *body = json_object(), *made = NULL;
    int result = request_set_text(body, "name", args->operands.items[0], "the name", err)
                     ?: admin_call(client, "POST", body, &made, err, "%s", path);
    return result ?: admin_print_made(args, made);
}

static int list_named(struct client *client, const struct args *args, const char *path,
                      struct error *err)
{
    AUTO_JSON json_t *items = NULL;
    int result = admin_list(client, &items, err, "%s", path);
    if (result < 0 || verb_print_plainly(args, items, "id"))
        return result;
    struct table table = table_start((const char *[]){"ID", "NAME", "CREATED", NULL});
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        table_add(&table, resolve_short_id(reply_text(item, "id")));
        table_add(&table, reply_text(item, "name"));
        table_add_age(&table, reply_text(item, "created_at"));
    }
    table_finish(&table);
    return 0;
}

int verb_org_create(struct client *client, const struct args *args, struct error *err)
{
    return create_named(client, args, ADMIN_API "/orgs", err);
}

int verb_org_ls(struct client *client, const struct args *args, struct error *err)
{
    return list_named(client, args, ADMIN_API "/orgs", err);
}

static int remove_org(struct client *client, const char *word, UNUSED const void *arg,
                      struct error *err)
{
    char id[ID_SIZE];
    return admin_find_org(client, word, id, err)
               ?: admin_call(client, "DELETE", NULL, NULL, err, ADMIN_API "/orgs/%s", id);
}

int verb_org_rm(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return verb_each(client, args, remove_org, NULL);
}

static char *projects_path(struct client *client, const struct args *args, struct error *err)
{
    char org[ID_SIZE];
    return admin_org(client, args, org, err) < 0 ? NULL
                                                 : xasprintf(ADMIN_API "/orgs/%s/projects", org);
}

int verb_project_create(struct client *client, const struct args *args, struct error *err)
{
    AUTO_FREE char *path = projects_path(client, args, err);
    return path ? create_named(client, args, path, err) : error_failure(err->code);
}

int verb_project_ls(struct client *client, const struct args *args, struct error *err)
{
    AUTO_FREE char *path = args_get(args, OPTION_TENANT_ORG) ? projects_path(client, args, err)
                                                             : xstrdup("/v1/projects");
    return path ? list_named(client, args, path, err) : error_failure(err->code);
}

int verb_project_rm(struct client *client, const struct args *args, struct error *err)
{
    return admin_remove_each(client, args, &admin_projects, err);
}

static int call_member(struct client *client, const struct args *args, const char *method,
                       struct error *err)
{
    char org[ID_SIZE], project[ID_SIZE], user[ID_SIZE];
    return admin_org(client, args, org, err)
               ?: admin_find(client, org, &admin_projects, args->operands.items[0], project, err)
               ?: admin_find(client, org, &admin_users, args->operands.items[1], user, err)
               ?: admin_call(client, method, NULL, NULL, err,
                             ADMIN_API "/orgs/%s/projects/%s/members/%s", org, project, user);
}

int verb_project_add(struct client *client, const struct args *args, struct error *err)
{
    return call_member(client, args, "PUT", err);
}

int verb_project_remove(struct client *client, const struct args *args, struct error *err)
{
    return call_member(client, args, "DELETE", err);
}

static int set_role(json_t *body, const struct args *args, struct error *err)
{
    const char *role = args_get(args, OPTION_TENANT_ROLE);
    if (!role)
        return 0;
    if (text_equal(role, "operator"))
        json_object_set_new(body, "platform_role", json_string(role));
    else if (!text_equal(role, "admin") && !text_equal(role, "member"))
        return error_set(err, ERR_INVALID, "--role is member, admin or operator, not '%s'", role);
    json_object_set_new(body, "role",
                        json_string(text_equal(role, "member") ? role : "organization_admin"));
    return 0;
}

int verb_user_create(struct client *client, const struct args *args, struct error *err)
{
    char org[ID_SIZE];
    AUTO_JSON json_t *body = json_object(), *user = NULL;
    int result = request_set_text(body, "email", args->operands.items[0], "the email", err)
                     ?: set_role(body, args, err)
                     ?: admin_org(client, args, org, err)
                     ?: admin_read_password(body, "password", "Their password: ", true, err)
                     ?: admin_call(client, "POST", body, &user, err, ADMIN_API "/orgs/%s/users", org);
    return result ?: admin_print_made(args, user);
}

int verb_user_ls(struct client *client, const struct args *args, struct error *err)
{
    char org[ID_SIZE];
    AUTO_BUF struct buf project = {0};
    AUTO_JSON json_t *users = NULL;
    int result = admin_org(client, args, org, err)
                     ?: admin_project_path(client, args, org, &project, err)
                     ?: admin_list(client, &users, err, ADMIN_API "/orgs/%s%s/%s", org,
                                   buf_text(&project), project.length ? "members" : "users");
    if (result < 0 || verb_print_plainly(args, users, "id"))
        return result;
    struct table table =
        table_start((const char *[]){"ID", "EMAIL", "ROLE", "STATE", "CREATED", NULL});
    for (size_t i = 0; i < json_array_size(users); i++) {
        const json_t *user = json_array_get(users, i);
        table_add(&table, resolve_short_id(reply_text(user, "id")));
        table_add(&table, reply_text(user, "email"));
        table_add(&table, admin_role_name(user));
        table_add(&table, json_is_true(json_object_get(user, "disabled")) ? "disabled" : "active");
        table_add_age(&table, reply_text(user, "created_at"));
    }
    table_finish(&table);
    return 0;
}

int verb_user_update(struct client *client, const struct args *args, struct error *err)
{
    char org[ID_SIZE], id[ID_SIZE];
    AUTO_JSON json_t *body = json_object(), *user = NULL;
    int result = args_exclude(args, OPTION_TENANT_DISABLE, OPTION_TENANT_ENABLE, err)
                     ?: set_role(body, args, err)
                     ?: admin_org(client, args, org, err)
                     ?: admin_find(client, org, &admin_users, args->operands.items[0], id, err)
                     ?: admin_call(client, "GET", NULL, &user, err, ADMIN_API "/users/%s", id);
    if (result == 0 && args_get(args, OPTION_TENANT_PASSWORD))
        result = admin_read_password(body, "password", "Their new password: ", true, err);
    if (result < 0)
        return result;
    if (text_equal(admin_role_name(user), "operator") &&
        text_equal(args_get(args, OPTION_TENANT_ROLE) ?: "", "admin"))
        json_object_set_new(body, "platform_role", json_string("none"));
    if (args_get(args, OPTION_TENANT_DISABLE) || args_get(args, OPTION_TENANT_ENABLE))
        json_object_set_new(body, "disabled", json_boolean(args_get(args, OPTION_TENANT_DISABLE)));
    if (json_object_size(body) == 0)
        return error_set(err, ERR_INVALID, "nothing to change; see `spaceport help user update`");
    return admin_call(client, "PATCH", body, NULL, err, ADMIN_API "/users/%s", id);
}

int verb_user_rm(struct client *client, const struct args *args, struct error *err)
{
    return admin_remove_each(client, args, &admin_users, err);
}
