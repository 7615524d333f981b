#include "verbs/admin.h"

#include "base/clock.h"
#include "base/text.h"
#include "client/reply.h"
#include "verbs/print.h"
#include "verbs/request.h"
#include "verbs/units.h"
#include "json/json.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PASSWORD_SIZE 2048

const struct collection admin_projects = {{"project", "", "id", "name"}, "projects"};
const struct collection admin_users = {{"user", "", "id", "email"}, "users"};
const struct collection admin_keys = {{"key", "", "id", "name"}, "api-keys"};

/* Without a method it lists. */
__attribute__((format(printf, 6, 0))) static int call(struct client *client, const char *method,
                                                      const json_t *body, json_t **ret,
                                                      struct error *err, const char *format,
                                                      va_list arguments)
{
    AUTO_FREE char *path = NULL;
    if (vasprintf(&path, format, arguments) < 0)
        abort();
    if (method && !text_equal(method, "GET"))
        client_set_retry(client, 0);
    int result = method ? client_call(client, method, path, body, ret, err)
                        : client_list(client, path, ret, err);
    if (result == ERR_UNAUTHORIZED || (result == ERR_FORBIDDEN && strstr(err->message, "login")))
        return error_wrap(err, "this takes an administrator's `spaceport login`");
    return result;
}

int admin_call(struct client *client, const char *method, const json_t *body, json_t **ret,
               struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int result = call(client, method, body, ret, err, format, arguments);
    va_end(arguments);
    return result;
}

int admin_list(struct client *client, json_t **ret, struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int result = call(client, NULL, NULL, ret, err, format, arguments);
    va_end(arguments);
    return result;
}

int admin_find_org(struct client *client, const char *word, char id[ID_SIZE], struct error *err)
{
    static const struct kind kind = {"organization", "", "id", "name"};
    AUTO_JSON json_t *reply = NULL;
    if (word)
        return admin_list(client, &reply, err, ADMIN_API "/orgs")
                   ?: resolve_among(&kind, reply, word, id, err);
    int result = admin_call(client, "GET", NULL, &reply, err, "/auth/v1/me");
    if (result == 0 &&
        !(text_copy(id, ID_SIZE, reply_token(json_object_get(reply, "org"), "id") ?: "") && *id))
        return error_set(err, ERR_PROTOCOL, "the server's reply names no organization");
    return result;
}

int admin_org(struct client *client, const struct args *args, char id[ID_SIZE], struct error *err)
{
    return admin_find_org(client, args_get(args, OPTION_TENANT_ORG), id, err);
}

int admin_find(struct client *client, const char *org, const struct collection *collection,
               const char *word, char id[ID_SIZE], struct error *err)
{
    AUTO_JSON json_t *items = NULL;
    AUTO_FREE char *path = xasprintf(ADMIN_API "/orgs/%s/%s", org, collection->path);
    /* Keys come as a bare array. */
    int result = collection == &admin_keys
                     ? admin_call(client, "GET", NULL, &items, err, "%s", path)
                     : admin_list(client, &items, err, "%s", path);
    return result ?: resolve_among(&collection->kind, items, word, id, err);
}

int admin_project_path(struct client *client, const struct args *args, const char *org,
                       struct buf *suffix, struct error *err)
{
    const char *word = args_get(args, OPTION_TENANT_PROJECT);
    char id[ID_SIZE];
    int result = word ? admin_find(client, org, &admin_projects, word, id, err) : 0;
    if (word && result == 0)
        buf_printf(suffix, "/projects/%s", id);
    return result;
}

struct removal {
    char org[ID_SIZE];
    const struct collection *collection;
};

static int remove_one(struct client *client, const char *word, const void *arg, struct error *err)
{
    const struct removal *removal = arg;
    char id[ID_SIZE];
    int result = admin_find(client, removal->org, removal->collection, word, id, err);
    if (result < 0)
        return result;
    if (removal->collection == &admin_users)
        return admin_call(client, "DELETE", NULL, NULL, err, ADMIN_API "/users/%s", id);
    return admin_call(client, "DELETE", NULL, NULL, err, ADMIN_API "/orgs/%s/%s/%s", removal->org,
                      removal->collection->path, id);
}

int admin_remove_each(struct client *client, const struct args *args,
                      const struct collection *collection, struct error *err)
{
    struct removal removal = {.collection = collection};
    return admin_org(client, args, removal.org, err)
               ?: verb_each(client, args, remove_one, &removal);
}

const char *admin_role_name(const json_t *user)
{
    if (text_equal(reply_text(user, "platform_role"), "operator"))
        return "operator";
    const char *role = reply_text(user, "role");
    return text_after(role, "organization_") ?: role;
}

int admin_print_made(const struct args *args, const json_t *made)
{
    if (args_get(args, OPTION_JSON))
        print_json(made);
    else
        print_line(reply_text(made, "id"));
    return 0;
}

static int read_password(json_t *body, const char *key, const char *prompt, struct error *err)
{
    char line[PASSWORD_SIZE] = "";
    char *typed = isatty(STDIN_FILENO) ? getpass(prompt) : fgets(line, sizeof(line), stdin);
    if (!typed)
        return error_set(err, ERR_INVALID, "no password on standard input");
    size_t length = strlen(typed);
    int result = request_set_text(body, key, text_trim(typed), "the password", err);
    explicit_bzero(typed, length);
    return result;
}

int admin_read_password(json_t *body, const char *key, const char *prompt, bool is_new,
                        struct error *err)
{
    int result = read_password(body, key, prompt, err);
    if (result < 0 || !is_new || !isatty(STDIN_FILENO))
        return result;
    AUTO_JSON json_t *again = json_object();
    result = read_password(again, key, "Again: ", err);
    if (result == 0 && !json_equal(json_object_get(body, key), json_object_get(again, key)))
        return error_set(err, ERR_INVALID, "the two passwords differ");
    return result;
}

int admin_instant(const struct args *args, enum option_id option, int sign, char **ret,
                  struct error *err)
{
    const char *text = args_get(args, option);
    if (!text)
        return 0;
    if (strchr(text, '-') && strchr(TEXT_DIGITS, *text)) {
        *ret = xstrdup(text);
        return 0;
    }
    char duration[DURATION_SIZE], formatted[64];
    if (units_parse_duration(text, duration, err) < 0)
        return error_wrap(err, "--%s", args_name(option));
    double seconds = strtod(duration, NULL);
    time_t instant = clock_unix_ms() / 1000 + sign * (time_t)(seconds + 0.999);
    struct tm fields;
    if (!gmtime_r(&instant, &fields) || !strftime(formatted, sizeof(formatted), "%FT%TZ", &fields))
        return error_set(err, ERR_INVALID, "--%s is too far away", args_name(option));
    *ret = xstrdup(formatted);
    return 0;
}
