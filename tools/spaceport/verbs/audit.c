#include "base/text.h"
#include "client/reply.h"
#include "verbs/admin.h"
#include "verbs/print.h"
#include "json/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define EVENTS ADMIN_API "/audit-events?"

static void add_param(struct buf *query, const char *key, const char *value)
{
    buf_puts(query, "&");
    client_escape(query, key);
    buf_puts(query, "=");
    client_escape(query, value);
}

static int build_query(struct client *client, const struct args *args, struct buf *query,
                       struct error *err)
{
    const struct words *filters = &args->options[OPTION_AUDIT_FILTER];
    for (size_t i = 0; i < filters->count; i++) {
        const char *filter = filters->items[i], *equals = strchr(filter, '=');
        if (!equals || equals == filter)
            return error_set(err, ERR_INVALID, "--filter takes KEY=VALUE, not '%s'", filter);
        AUTO_FREE char *key = xstrndup(filter, (size_t)(equals - filter));
        add_param(query, key, equals + 1);
    }
    AUTO_FREE char *since = NULL;
    char org[ID_SIZE] = "";
    if (admin_instant(args, OPTION_AUDIT_SINCE, -1, &since, err) < 0 ||
        (args_get(args, OPTION_TENANT_ORG) && admin_org(client, args, org, err) < 0))
        return error_failure(err->code);
    if (since)
        add_param(query, "since", since);
    if (*org)
        buf_printf(query, "&org_id=%s", org);
    return 0;
}

static void print_event(const struct args *args, const json_t *event)
{
    static const char *const keys[] = {"reason", "actor", "target_id", "sandbox_id", "host"};
    if (args_get(args, OPTION_JSON)) {
        print_json_line(event);
        return;
    }
    AUTO_BUF struct buf line = {0};
    buf_printf(&line, "%.19sZ  %-9s %-22s", reply_text(event, "at"), reply_text(event, "outcome"),
               reply_text(event, "action"));
    for (size_t i = 0; i < ARRAY_LEN(keys); i++)
        if (*reply_text(event, keys[i]))
            buf_printf(&line, " %.*s=%s", (int)strcspn(keys[i], "_"), keys[i],
                       reply_text(event, keys[i]));
    if (reply_count(event, "count") > 1)
        buf_printf(&line, " count=%" PRIu64, reply_count(event, "count"));
    print_line(buf_text(&line));
}

/* Page by page, since the log can be larger than memory. */
static int print_all(struct client *client, const struct args *args, const char *query,
                     struct error *err)
{
    AUTO_BUF struct buf cursor = {0};
    do {
        AUTO_JSON json_t *page = NULL;
        int result =
            admin_call(client, "GET", NULL, &page, err, EVENTS "order=asc&limit=1000%s&cursor=%s",
                       query, buf_text(&cursor));
        if (result < 0)
            return result;
        const json_t *events = json_object_get(page, "data");
        for (size_t i = 0; i < json_array_size(events); i++)
            print_event(args, json_array_get(events, i));
        buf_clear(&cursor);
        buf_puts(&cursor, reply_token(page, "next_cursor") ?: "");
    } while (cursor.length > 0 && !ferror(stdout));
    return 0;
}

int verb_audit(struct client *client, const struct args *args, struct error *err)
{
    AUTO_BUF struct buf query = {0};
    int result = build_query(client, args, &query, err);
    if (result < 0)
        return result;
    if (args_get(args, OPTION_AUDIT_ALL) || args_get(args, OPTION_AUDIT_SINCE))
        return print_all(client, args, buf_text(&query), err);

    AUTO_JSON json_t *page = NULL;
    result = admin_call(client, "GET", NULL, &page, err, EVENTS "limit=100%s", buf_text(&query));
    if (*reply_text(page, "next_cursor"))
        print_notice("these are the last 100 events; see --all and --since");
    const json_t *events = json_object_get(page, "data");
    for (size_t i = json_array_size(events); i > 0; i--)
        print_event(args, json_array_get(events, i - 1));
    return result;
}
