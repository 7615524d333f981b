#include "base/shell.h"
#include "base/text.h"
#include "client/reply.h"
#include "settings/settings.h"
#include "verbs/admin.h"
#include "verbs/endpoint.h"
#include "verbs/print.h"
#include "verbs/request.h"
#include "json/json.h"

static void print_export(const char *name, const char *value)
{
    AUTO_BUF struct buf line = {0};
    shell_export(name, value, &line);
    print_line(buf_text(&line));
}

int verb_login(UNUSED struct client *client, const struct args *args, struct error *err)
{
    const char *url = args->operands.count ? args->operands.items[0] : settings.api_url;
    if (!*url)
        return error_set(err, ERR_INVALID, "name the API's URL, or set SPACE_API_URL");
    const char *email = args_get(args, OPTION_EMAIL) ?: "root@local";

    AUTO_CLIENT struct client *anonymous = client_new(url, NULL, NULL);
    AUTO_JSON json_t *body = json_object();
    AUTO_JSON json_t *session = NULL;
    if (request_set_text(body, "email", email, "--email", err) < 0 ||
        admin_read_password(body, "password", "Password: ", false, err) < 0 ||
        client_call(anonymous, "POST", "/auth/v1/sessions", body, &session, err) < 0)
        return error_wrap(err, "cannot log in");
    const char *token = reply_token(session, "token");
    if (!token)
        return error_set(err, ERR_PROTOCOL, "the server's reply holds no token");

    AUTO_FREE char *usual = endpoint_data_plane_url(url);
    const char *data_plane_url = args_get(args, OPTION_DATA_PLANE_URL) ?: usual;
    if (!*data_plane_url)
        print_notice("running commands also needs SPACE_DATA_PLANE_URL; see --data-plane-url");
    print_export("SPACE_API_URL", url);
    print_export("SPACE_DATA_PLANE_URL", data_plane_url);
    print_export("SPACE_API_TOKEN", token);
    return 0;
}

int verb_whoami(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *me = NULL;
    int result = client_call(client, "GET", "/auth/v1/me", NULL, &me, err);
    if (result < 0)
        return result;
    const json_t *user = json_object_get(me, "user");
    const char *org = reply_text(json_object_get(me, "org"), "name");
    AUTO_FREE char *line =
        json_is_object(user)
            ? xasprintf("%s, %s in %s", reply_text(user, "email"), admin_role_name(user), org)
            : xasprintf("an API key of %s", org);
    if (args_get(args, OPTION_JSON))
        print_json(me);
    else
        print_line(line);
    return 0;
}

int verb_passwd(struct client *client, UNUSED const struct args *args, struct error *err)
{
    AUTO_JSON json_t *body = json_object();
    client_set_retry(client, 0);
    return admin_read_password(body, "current_password", "Current password: ", false, err)
               ?: admin_read_password(body, "new_password", "New password: ", true, err)
               ?: client_call(client, "POST", "/auth/v1/password", body, NULL, err);
}

/* Sets the key to the id of what the option names, if it was given. */
static int set_id(struct client *client, const char *org, const struct collection *collection,
                  const char *word, json_t *body, const char *key, struct error *err)
{
    char id[ID_SIZE];
    int result = word ? admin_find(client, org, collection, word, id, err) : 0;
    if (word && result == 0)
        json_object_set_new(body, key, json_string(id));
    return result;
}

static json_t *list_surfaces(const struct args *args)
{
    const struct words *given = &args->options[OPTION_KEY_SURFACE];
    json_t *surfaces = given->count ? json_array() : json_pack("[s]", "native");
    for (size_t i = 0; i < given->count; i++)
        json_array_append_new(surfaces, json_text(given->items[i]));
    return surfaces;
}

int verb_key_create(struct client *client, const struct args *args, struct error *err)
{
    char org[ID_SIZE];
    AUTO_FREE char *expiry = NULL;
    AUTO_JSON json_t *body = json_pack("{s:o}", "allowed_surfaces", list_surfaces(args));
    AUTO_JSON json_t *made = NULL;
    int result = request_set_text(body, "name", args->operands.items[0], "the name", err)
        ?: admin_instant(args, OPTION_KEY_EXPIRES, 1, &expiry, err)
        ?: admin_org(client, args, org, err)
        ?: set_id(client, org, &admin_projects, args_get(args, OPTION_TENANT_PROJECT), body, "project_id", err)
        ?: set_id(client, org, &admin_users, args_get(args, OPTION_KEY_USER), body, "user_id", err);
    if (expiry)
        json_object_set_new(body, "expires_at", json_text(expiry));
    if (result < 0 ||
        admin_call(client, "POST", body, &made, err, ADMIN_API "/orgs/%s/api-keys", org) < 0)
        return error_failure(err->code);
    if (args_get(args, OPTION_JSON))
        print_json(made);
    else
        print_line(reply_text(made, "secret"));
    return 0;
}

int verb_key_ls(struct client *client, const struct args *args, struct error *err)
{
    char org[ID_SIZE];
    AUTO_JSON json_t *keys = NULL;
    int result =
        admin_org(client, args, org, err)
            ?: admin_call(client, "GET", NULL, &keys, err, ADMIN_API "/orgs/%s/api-keys", org);
    if (result < 0 || verb_print_plainly(args, keys, "id"))
        return result;

    struct table table =
        table_start((const char *[]){"ID", "NAME", "CREATED", "PROJECT", "EXPIRES", NULL});
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        table_add(&table, resolve_short_id(reply_text(key, "id")));
        table_add(&table, reply_text(key, "name"));
        table_add_age(&table, reply_text(key, "created_at"));
        table_add(&table, resolve_short_id(reply_text(key, "project_id")));
        table_add(&table, reply_text(key, "expires_at"));
    }
    table_finish(&table);
    return 0;
}

int verb_key_rm(struct client *client, const struct args *args, struct error *err)
{
    return admin_remove_each(client, args, &admin_keys, err);
}
