#include "verbs/verbs.h"

#include "base/text.h"
#include "client/reply.h"
#include "settings/settings.h"
#include "verbs/endpoint.h"
#include "verbs/print.h"
#include "verbs/request.h"
#include "json/json.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define PASSWORD_SIZE 2048

static int set_password(json_t *body, struct error *err)
{
    char line[PASSWORD_SIZE] = "";
    char *typed = isatty(STDIN_FILENO) ? getpass("Password: ") : fgets(line, sizeof(line), stdin);
    if (!typed)
        return error_set(err, ERR_INVALID, "no password on standard input");
    size_t length = strlen(typed);
    int result = request_set_text(body, "password", text_trim(typed), "the password", err);
    explicit_bzero(typed, length);
    return result;
}

static void print_export(const char *name, const char *value)
{
    AUTO_BUF struct buf line = {0};
    buf_printf(&line, "export %s='", name);
    for (; *value; value++) {
        if (*value == '\'')
            buf_puts(&line, "'\\''");
        else
            buf_append(&line, value, 1);
    }
    buf_puts(&line, "'");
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
    if (request_set_text(body, "email", email, "--email", err) < 0 || set_password(body, err) < 0 ||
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

/* Calls the collection of the caller's organization's keys, or with an id one of them. */
static int call_keys(struct client *client, const char *method, const char *id, const json_t *body,
                     json_t **ret, struct error *err)
{
    AUTO_JSON json_t *me = NULL;
    int result = client_call(client, "GET", "/auth/v1/me", NULL, &me, err);
    if (result == 0) {
        const char *org = reply_token(json_object_get(me, "org"), "id");
        if (!org)
            return error_set(err, ERR_PROTOCOL, "the server's reply names no organization");
        AUTO_FREE char *path =
            xasprintf("/admin/api/v1/orgs/%s/api-keys%s%s", org, id ? "/" : "", id ?: "");
        /* These routes take no Idempotency-Key: a repeated create would make a second key. */
        client_set_retry(client, 0);
        result = client_call(client, method, path, body, ret, err);
    }
    if (result == ERR_UNAUTHORIZED || result == ERR_FORBIDDEN)
        return error_wrap(err, "keys are managed with an administrator's `spaceport login`");
    return result;
}

int verb_key_create(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *body = json_pack("{s:[s]}", "allowed_surfaces", "native");
    AUTO_JSON json_t *made = NULL;
    if (request_set_text(body, "name", args->operands.items[0], "the name", err) < 0 ||
        call_keys(client, "POST", NULL, body, &made, err) < 0)
        return error_failure(err->code);
    if (args_get(args, OPTION_JSON))
        print_json(made);
    else
        print_line(reply_text(made, "secret"));
    return 0;
}

int verb_key_ls(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *keys = NULL;
    if (call_keys(client, "GET", NULL, NULL, &keys, err) < 0)
        return error_failure(err->code);
    if (verb_print_plainly(args, keys, "id"))
        return 0;

    struct table table = table_start((const char *[]){"ID", "NAME", "CREATED", NULL});
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        table_add(&table, resolve_short_id(reply_text(key, "id")));
        table_add(&table, reply_text(key, "name"));
        table_add_age(&table, reply_text(key, "created_at"));
    }
    table_finish(&table);
    return 0;
}

static int remove_key(struct client *client, const char *word, UNUSED const void *arg,
                      struct error *err)
{
    char id[ID_SIZE];
    AUTO_JSON json_t *keys = NULL;
    if (call_keys(client, "GET", NULL, NULL, &keys, err) < 0 ||
        resolve_among(&kind_key, keys, word, id, err) < 0)
        return error_failure(err->code);
    return call_keys(client, "DELETE", id, NULL, NULL, err);
}

int verb_key_rm(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return verb_each(client, args, remove_key, NULL);
}
