/* Preview links, and opening and closing ports. */
#include "base/text.h"
#include "client/reply.h"
#include "verbs/port_spec.h"
#include "verbs/print.h"
#include "verbs/request.h"
#include "verbs/verbs.h"
#include "json/json.h"

#include <string.h>

static const struct kind kind_preview = {"preview link", "pv_", "id", "origin"};

static void add_port(struct table *table, const json_t *item)
{
    char text[24];
    text_format(text, sizeof(text), "%u", (unsigned)reply_count(item, "port"));
    table_add(table, text);
}

int verb_preview(struct client *client, const struct args *args, struct error *err)
{
    int port = 0;
    if (port_parse(args->operands.items[1], &port, err) < 0)
        return error_failure(err->code);
    const char *host = args_get(args, OPTION_PREVIEW_HOST);
    AUTO_JSON json_t *body = json_pack("{s:i, s:s, s:b}", "port", port, "visibility",
                                       args_get(args, OPTION_PREVIEW_PUBLIC) ? "public" : "private",
                                       "wake", !args_get(args, OPTION_PREVIEW_NO_WAKE));
    AUTO_JSON json_t *made = NULL;
    if (request_set_duration(body, "lifetime", args, OPTION_PREVIEW_LIFETIME, err) < 0 ||
        (host && request_set_text(body, "host_header", host, "--host-header", err) < 0) ||
        sandbox_post(client, args->operands.items[0], "/previews", body, &made, err) < 0)
        return error_failure(err->code);
    if (args_get(args, OPTION_JSON))
        print_json(made);
    else
        print_line(reply_text(made, "url"));
    return 0;
}

int verb_preview_ls(struct client *client, const struct args *args, struct error *err)
{
    AUTO_FREE char *path = sandbox_path(client, args->operands.items[0], "/previews", err);
    AUTO_JSON json_t *links = NULL;
    if (!path || client_list(client, path, &links, err) < 0)
        return error_failure(err->code);
    if (verb_print_plainly(args, links, "id"))
        return 0;

    struct table table = table_start(
        (const char *[]){"ID", "PORT", "STATE", "VISIBILITY", "EXPIRES", "ORIGIN", NULL});
    for (size_t i = 0; i < json_array_size(links); i++) {
        const json_t *link = json_array_get(links, i);
        table_add(&table, resolve_short_id(reply_text(link, "id")));
        add_port(&table, link);
        table_add(&table, reply_text(link, "state"));
        table_add(&table, reply_text(link, "visibility"));
        table_add(&table, reply_text(link, "expires_at"));
        table_add(&table, reply_text(link, "origin"));
    }
    table_finish(&table);
    return 0;
}

static int revoke_link(struct client *client, const char *collection, const json_t *links,
                       const char *word, struct error *err)
{
    /* A link is known by its origin, and its token stays out of messages. */
    const char *host = strstr(word, "://");
    AUTO_FREE char *name =
        host ? xstrndup(word, (size_t)(host + 3 - word) + strcspn(host + 3, "/?")) : xstrdup(word);
    char id[ID_SIZE];
    if (resolve_among(&kind_preview, links, name, id, err) < 0)
        return error_failure(err->code);
    AUTO_FREE char *path = xasprintf("%s/%s", collection, id);
    int result = client_call(client, "DELETE", path, NULL, NULL, err);
    if (result == 0)
        print_line(name);
    return result;
}

int verb_preview_rm(struct client *client, const struct args *args, struct error *err)
{
    AUTO_FREE char *path = sandbox_path(client, args->operands.items[0], "/previews", err);
    AUTO_JSON json_t *links = NULL;
    if (!path || client_list(client, path, &links, err) < 0)
        return error_failure(err->code);
    int exit_code = 0;
    for (size_t i = 1; i < args->operands.count; i++) {
        if (revoke_link(client, path, links, args->operands.items[i], err) < 0) {
            print_notice("%s", err->message);
            exit_code = EXIT_OURS;
        }
    }
    return exit_code;
}

int verb_port_ls(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *reply = NULL;
    if (sandbox_get(client, args->operands.items[0], "/ports", &reply, err) < 0)
        return error_failure(err->code);
    const json_t *exposures = json_object_get(reply, "exposures");
    if (verb_print_plainly(args, exposures, "port"))
        return 0;

    struct table table = table_start((const char *[]){"PORT", "STATE", "CHANGED", NULL});
    for (size_t i = 0; i < json_array_size(exposures); i++) {
        const json_t *exposure = json_array_get(exposures, i);
        add_port(&table, exposure);
        table_add(&table, reply_text(exposure, "desired_state"));
        table_add_age(&table, reply_text(exposure, "updated_at"));
    }
    table_finish(&table);
    return 0;
}

static int change_port(struct client *client, const struct args *args, const char *change,
                       struct error *err)
{
    int port = 0;
    if (port_parse(args->operands.items[1], &port, err) < 0)
        return error_failure(err->code);
    AUTO_FREE char *suffix = xasprintf("/ports/%d/%s", port, change);
    return sandbox_post(client, args->operands.items[0], suffix, NULL, NULL, err);
}

int verb_port_open(struct client *client, const struct args *args, struct error *err)
{
    return change_port(client, args, "open", err);
}

int verb_port_close(struct client *client, const struct args *args, struct error *err)
{
    return change_port(client, args, "close", err);
}
