/* The verbs that show what a sandbox uses, and what has happened to it. */
#include "verbs/verbs.h"

#include "base/text.h"
#include "client/reply.h"
#include "verbs/feed.h"
#include "verbs/print.h"
#include "json/json.h"

#include <inttypes.h>
#include <string.h>

static int add_stats(struct client *client, const char *word, json_t *all, struct error *err)
{
    json_t *stats = NULL;
    if (sandbox_get(client, word, "/stats", &stats, err) < 0)
        return error_wrap(err, "cannot read the stats of %s", word);
    json_array_append_new(all, stats);
    return 0;
}

static int add_stats_of_running(struct client *client, json_t *all, struct error *err)
{
    AUTO_JSON json_t *sandboxes = NULL;
    if (client_list(client, "/v1/sandboxes?state=running", &sandboxes, err) < 0)
        return error_failure(err->code);
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        int result = add_stats(client, reply_text(json_array_get(sandboxes, i), "id"), all, err);
        /* It may have stopped running since it was listed. */
        if (result < 0 && result != ERR_NOT_FOUND && result != ERR_CONFLICT)
            return result;
    }
    return 0;
}

static void print_stats(const json_t *all)
{
    struct table table = table_start(
        (const char *[]){"ID", "CPU TIME", "MEMORY", "LIMIT", "PIDS", "SENT", "RECEIVED", NULL});
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *stats = json_array_get(all, i);
        char text[32];
        table_add(&table, resolve_short_id(reply_text(stats, "sandbox_id")));
        text_format(text, sizeof(text), "%.1fs",
                    (double)reply_count(stats, "cpu_usage_usec") / 1e6);
        table_add(&table, text);
        table_add_bytes(&table, reply_count(stats, "memory_current"));
        table_add_bytes(&table, reply_count(stats, "memory_max"));
        text_format(text, sizeof(text), "%" PRIu64, reply_count(stats, "pids_current"));
        table_add(&table, text);
        table_add_bytes(&table, reply_count(stats, "network_tx_bytes"));
        table_add_bytes(&table, reply_count(stats, "network_rx_bytes"));
    }
    table_finish(&table);
}

int verb_stats(struct client *client, const struct args *args, struct error *err)
{
    AUTO_JSON json_t *all = json_array();
    if (args->operands.count == 0 && add_stats_of_running(client, all, err) < 0)
        return error_failure(err->code);
    for (size_t i = 0; i < args->operands.count; i++)
        if (add_stats(client, args->operands.items[i], all, err) < 0)
            return error_failure(err->code);
    if (args_get(args, OPTION_JSON))
        print_json(all);
    else
        print_stats(all);
    return 0;
}

/* "enable_sandbox_snapshots" gives "enable_snapshots". */
static char *verb_of(const char *kind)
{
    const char *cut = strstr(kind, "_sandbox");
    if (!cut)
        return xstrdup(kind);
    return xasprintf("%.*s%s", (int)(cut - kind), kind, text_after(cut, "_sandbox"));
}

static void describe_event(const json_t *event, struct buf *line)
{
    const json_t *details = json_object_get(event, "event");
    const char *type = reply_text(event, "event_type");
    const char *origin = reply_text(details, "origin");
    const char *message = reply_text(details, "message");
    AUTO_FREE char *verb = verb_of(reply_text(details, "kind"));
    buf_printf(line, "%.19sZ  %-10s  %s", reply_text(event, "created_at"), verb,
               text_after(type, "operation.") ?: type);
    if (*origin && !text_equal(origin, "user"))
        buf_printf(line, " (%s)", origin);
    if (*message)
        buf_printf(line, ": %s", message);
}

int verb_events(struct client *client, const struct args *args, struct error *err)
{
    return feed_print(client, args, &(struct feed){"/lifecycle-events", describe_event, NULL}, err);
}
