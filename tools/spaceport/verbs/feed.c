#include "verbs/feed.h"

#include "base/clock.h"
#include "base/text.h"
#include "client/reply.h"
#include "verbs/print.h"
#include "verbs/verbs.h"
#include "json/json.h"

#include <stdio.h>

struct reader {
    const struct feed *feed;
    bool as_json;
    char last_event_id[EVENT_ID_SIZE];
};

static void print_event(const struct reader *reader, const json_t *event)
{
    if (reader->feed->wants && !reader->feed->wants(event))
        return;
    if (reader->as_json) {
        print_json_line(event);
        return;
    }
    AUTO_BUF struct buf line = {0};
    reader->feed->describe(event, &line);
    print_line(buf_text(&line));
}

/* Only fails: with ERR_CLOSED at the end of the stream. */
static int read_events(struct reader *reader, struct client_stream *stream, struct error *err)
{
    for (;;) {
        AUTO_JSON json_t *event = NULL;
        char id[EVENT_ID_SIZE];
        if (client_stream_next(stream, &event, id, err) < 0)
            return error_failure(err->code);
        /* Only an error of the stream itself comes without an id. */
        if (!*id && json_is_false(json_object_get(event, "retryable")))
            return error_set(err, ERR_INTERNAL, "%s", reply_text(event, "message"));
        if (!*id)
            continue;
        print_event(reader, event);
        text_copy(reader->last_event_id, sizeof(reader->last_event_id), id);
        if (fflush(stdout) != 0)
            return error_set(err, ERR_INTERNAL, "cannot write the output");
    }
}

static bool is_deleted(struct client *client, const char *sandbox)
{
    struct error err;
    return client_call(client, "GET", sandbox, NULL, NULL, &err) == ERR_NOT_FOUND;
}

static int follow_events(struct client *client, const char *sandbox, struct reader *reader,
                         struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s%s", sandbox, reader->feed->suffix);
    bool was_open = false;
    int64_t give_up_at = NO_DEADLINE;
    for (int64_t pause_ms = 20;; pause_ms = MIN(pause_ms * 2, 1000)) {
        /* Asked first, so that the stream which follows holds the very last events. */
        bool deleted = was_open && is_deleted(client, sandbox);
        struct client_stream *stream = NULL;
        int result = client_watch_open(client, path, reader->last_event_id, &stream, err);
        if (result == 0) {
            was_open = true;
            result = read_events(reader, stream, err);
            client_stream_close(stream);
            give_up_at = deadline_in(STREAM_PATIENCE_MS);
        }
        if (was_open && (result == ERR_NOT_FOUND || (deleted && result == ERR_CLOSED)))
            return 0;
        if (!was_open || (result != ERR_CLOSED && !error_is_transient(result)))
            return result;
        if (clock_ms() > give_up_at)
            return error_wrap(err, "gave up on the events");
        if (client_pause(client, pause_ms, err) < 0)
            return error_failure(err->code);
    }
}

int feed_print(struct client *client, const struct args *args, const struct feed *feed,
               struct error *err)
{
    struct reader reader = {.feed = feed, .as_json = args_get(args, OPTION_JSON)};
    AUTO_FREE char *sandbox = sandbox_path(client, args->operands.items[0], "", err);
    if (!sandbox)
        return error_failure(err->code);
    if (args_get(args, OPTION_FOLLOW))
        return follow_events(client, sandbox, &reader, err);

    AUTO_FREE char *path = xasprintf("%s%s", sandbox, feed->suffix);
    AUTO_JSON json_t *events = NULL;
    if (client_list(client, path, &events, err) < 0)
        return error_failure(err->code);
    for (size_t i = 0; i < json_array_size(events); i++)
        print_event(&reader, json_array_get(events, i));
    return 0;
}
