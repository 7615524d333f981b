#include "verbs/admin.h"

#include "base/id.h"
#include "base/secret.h"
#include "base/text.h"
#include "client/reply.h"
#include "verbs/print.h"
#include "verbs/request.h"
#include "verbs/typed_file.h"
#include "verbs/units.h"
#include "json/json.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define SECRETS "/v1/credentials"
#define ID_KEY "credential_reference_id"
#define INPUT_MAX_BYTES KIB(64)

static const struct kind kind_secret = {"secret", "", ID_KEY, "name"};

/* The parser's own message would repeat the word. */
static int refuse_value_operand(const struct args *args, struct error *err)
{
    if (args->operands.count > 1 || strchr(args->operands.items[0], '='))
        return error_set(err, ERR_INVALID,
                         "other users can see a command's arguments: give only the name, and the "
                         "value on standard input or with --file");
    return 0;
}

static int read_value(const struct args *args, json_t *body, struct error *err)
{
    const char *path = args_get(args, OPTION_SECRET_FILE) ?: "-";
    if (text_equal(path, "-") && isatty(STDIN_FILENO))
        return admin_read_password(body, "value", "Value: ", false, err);

    AUTO_SECRET struct buf text = {0};
    if (typed_file_read(path, INPUT_MAX_BYTES, &text, err) < 0)
        return error_wrap(err, "the value");
    if (!text_is_utf8(buf_text(&text), text.length))
        return error_set(err, ERR_INVALID, "the value is not UTF-8 text");
    const char *value = text.data ? text_trim(text.data) : "";
    if (!*value)
        return error_set(err, ERR_INVALID,
                         "the value is empty: give it on standard input or with --file");
    json_object_set_new(body, "value", json_string(value));
    return 0;
}

static int set_locator(const char *text, json_t *body, struct error *err)
{
    const char *path = text_after(text, "vault:"), *field = strchr(text, '#');
    if (!path && !text_after(text, "arn:"))
        return error_set(err, ERR_INVALID, "--from: expected an ARN, or vault:PATH");
    AUTO_FREE char *locator = xstrndup(path ?: text, strcspn(path ?: text, "#"));
    char request_id[UUID_SIZE];
    uuid_generate(request_id);
    json_object_set_new(body, "request_id", json_string(request_id));
    json_object_set_new(body, "provider", json_string(path ? "vault" : "aws_secrets_manager"));
    if (field && request_set_text(body, "field", field + 1, "--from", err) < 0)
        return error_failure(err->code);
    return request_set_text(body, path ? "path" : "secret_arn", locator, "--from", err);
}

static int set_hosts(const struct args *args, json_t *body, struct error *err)
{
    const struct words *hosts = &args->options[OPTION_SECRET_HOST];
    if (hosts->count == 0)
        return error_set(err, ERR_INVALID, "say where the secret may be sent, with --host NAME");
    json_t *list = json_array();
    for (size_t i = 0; i < hosts->count; i++)
        json_array_append_new(list, json_text(hosts->items[i]));
    json_object_set_new(body, "allowed_hosts", list);
    return 0;
}

static int set_rate(const char *text, json_t *body, struct error *err)
{
    const char *slash = strchr(text, '/');
    AUTO_FREE char *count = xstrndup(text, strcspn(text, "/"));
    uint64_t requests;
    if (!slash || !text_to_u64(count, INT32_MAX, &requests))
        return error_set(err, ERR_INVALID, "--rate: expected N/TIME, such as 100/1m");
    /* "100/m" is "100/1m". */
    AUTO_FREE char *time = xasprintf("%s%s", slash[1] >= 'a' ? "1" : "", slash + 1);
    char period[DURATION_SIZE];
    if (units_parse_duration(time, period, err) < 0)
        return error_wrap(err, "--rate");
    json_object_set_new(
        body, "rate_limit",
        json_pack("{s:I, s:s}", "requests", (json_int_t)requests, "period", period));
    return 0;
}

static int set_expiry(const struct args *args, json_t *body, struct error *err)
{
    const char *text = args_get(args, OPTION_SECRET_EXPIRES);
    AUTO_FREE char *instant = NULL;
    if (!text)
        return 0;
    if (!text_equal(text, "never") &&
        admin_instant(args, OPTION_SECRET_EXPIRES, 1, &instant, err) < 0)
        return error_failure(err->code);
    json_object_set_new(body, "expires_at", json_text(instant));
    return 0;
}

/* The server finds a project by its name, if that is in a header. */
static int set_scope(struct client *client, const char *text, json_t *body, const char **project,
                     struct error *err)
{
    const char *sandbox = text_after(text, "sandbox:"), *named = text_after(text, "project:");
    char id[ID_SIZE];
    if (sandbox) {
        if (resolve_sandbox(client, sandbox, id, err) < 0)
            return error_failure(err->code);
        json_object_set_new(body, "scope", json_pack("{s:s, s:s}", "type", "sandbox", "id", id));
        return 0;
    }
    if (named && text_is_made_of(named, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "_.-", 128)) {
        *project = named;
        text = "project";
    }
    if (!text_equal(text, "organization") && !text_equal(text, "project") &&
        !text_equal(text, "user"))
        return error_set(err, ERR_INVALID,
                         "--scope: expected organization, project[:NAME], user or sandbox:NAME");
    json_object_set_new(body, "scope", json_string(text));
    return 0;
}

static int print_secret(const struct args *args, const json_t *secret)
{
    if (args_get(args, OPTION_JSON))
        print_json(secret);
    else
        print_line(reply_text(secret, ID_KEY));
    return 0;
}

int verb_secret_create(struct client *client, const struct args *args, struct error *err)
{
    const char *store = args_get(args, OPTION_SECRET_STORE), *project = "";
    const char *rate = args_get(args, OPTION_SECRET_RATE);
    const char *scope = args_get(args, OPTION_SECRET_SCOPE);
    AUTO_JSON json_t *body = json_object();
    AUTO_JSON json_t *made = NULL;
    if (refuse_value_operand(args, err) < 0 ||
        args_exclude(args, OPTION_SECRET_STORE, OPTION_SECRET_FILE, err) < 0 ||
        request_set_text(body, "name", args->operands.items[0], "the name", err) < 0 ||
        set_hosts(args, body, err) < 0 || (rate && set_rate(rate, body, err) < 0) ||
        set_expiry(args, body, err) < 0 ||
        (scope && set_scope(client, scope, body, &project, err) < 0) ||
        (store ? set_locator(store, body, err) : read_value(args, body, err)) < 0 ||
        client_call_with(client, "POST", store ? "/v1/credential-references" : SECRETS,
                         "X-Space-Project", project, body, &made, err) < 0)
        return error_failure(err->code);
    return print_secret(args, made);
}

static void add_row(struct table *table, const json_t *secret)
{
    const json_t *scope = json_object_get(secret, "scope");
    const json_t *hosts = json_object_get(secret, "allowed_hosts");
    const json_t *rate = json_object_get(secret, "rate_limit");
    AUTO_BUF struct buf where = {0}, names = {0}, limit = {0};
    buf_puts(&where, reply_text(scope, "type"));
    if (!text_equal(buf_text(&where), "organization"))
        buf_printf(&where, ":%s", resolve_short_id(reply_text(scope, "id")));
    for (size_t i = 0; i < json_array_size(hosts); i++)
        buf_printf(&names, "%s%s", i ? "," : "", json_string_value(json_array_get(hosts, i)) ?: "");
    if (json_is_object(rate))
        buf_printf(&limit, "%" PRIu64 "/%s", reply_count(rate, "requests"),
                   reply_text(rate, "period"));

    table_add(table, resolve_short_id(reply_text(secret, ID_KEY)));
    table_add(table, reply_text(secret, "name"));
    table_add(table, reply_text(secret, "state"));
    table_add(table, buf_text(&where));
    table_add(table, reply_text(secret, "provider"));
    table_add(table, buf_text(&limit));
    table_add_age(table, json_get_text(secret, "rotated_at") ?: reply_text(secret, "created_at"));
    table_add(table, names.length ? names.data : "any");
}

int verb_secret_ls(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *secrets = NULL;
    if (client_list(client, SECRETS, &secrets, err) < 0)
        return error_failure(err->code);
    if (verb_print_plainly(args, secrets, ID_KEY))
        return 0;
    struct table table = table_start((const char *const[]){"ID", "NAME", "STATE", "SCOPE", "STORE",
                                                           "RATE", "CHANGED", "HOSTS", NULL});
    for (size_t i = 0; i < json_array_size(secrets); i++)
        add_row(&table, json_array_get(secrets, i));
    table_finish(&table);
    return 0;
}

/* The caller frees *ret. */
static int find_path(struct client *client, const char *word, char **ret, struct error *err)
{
    char id[ID_SIZE];
    AUTO_JSON json_t *secrets = NULL;
    if (uuid_is_valid(word))
        text_copy(id, sizeof(id), word);
    else if (client_list(client, SECRETS, &secrets, err) < 0 ||
             resolve_among(&kind_secret, secrets, word, id, err) < 0)
        return error_failure(err->code);
    *ret = xasprintf(SECRETS "/%s", id);
    return 0;
}

int verb_secret_rotate(struct client *client, const struct args *args, struct error *err)
{
    AUTO_FREE char *path = NULL;
    AUTO_JSON json_t *body = json_object();
    AUTO_JSON json_t *before = NULL, *after = NULL;
    if (refuse_value_operand(args, err) < 0 || set_expiry(args, body, err) < 0 ||
        find_path(client, args->operands.items[0], &path, err) < 0 ||
        client_call(client, "GET", path, NULL, &before, err) < 0)
        return error_failure(err->code);

    bool has_value = !json_get_text(before, "locator") || args_get(args, OPTION_SECRET_FILE);
    AUTO_FREE char *action = xasprintf("%s:rotate", path);
    if ((has_value && read_value(args, body, err) < 0) ||
        client_call(client, "POST", action, body, &after, err) < 0)
        return error_failure(err->code);
    return print_secret(args, after);
}

static int revoke_one(struct client *client, const char *word, UNUSED const void *arg,
                      struct error *err)
{
    AUTO_FREE char *path = NULL;
    if (find_path(client, word, &path, err) < 0)
        return error_failure(err->code);
    return client_call(client, "DELETE", path, NULL, NULL, err);
}

int verb_secret_revoke(struct client *client, const struct args *args, UNUSED struct error *err)
{
    return verb_each(client, args, revoke_one, NULL);
}
