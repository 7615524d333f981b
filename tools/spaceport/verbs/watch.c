/* A watch replays nothing, so a stream that drops is followed by a new session. */
#include "verbs/verbs.h"

#include "base/clock.h"
#include "base/text.h"
#include "client/reply.h"
#include "verbs/copy_path.h"
#include "verbs/copy_remote.h"
#include "verbs/print.h"
#include "json/json.h"

#include <stdio.h>

#define RETRY_MS 500

struct watcher {
    const char *path;
    bool as_json;
    int64_t give_up_at; /* 0 until it has been attached */
};

static void print_event(const struct watcher *watcher, const json_t *event)
{
    if (watcher->as_json) {
        print_json_line(event);
        return;
    }
    AUTO_FREE char *line =
        xasprintf("%-8s  %s", reply_text(event, "kind"), reply_text(event, "path"));
    print_line(line);
}

static void print_gap(const struct watcher *watcher)
{
    print_notice("changes may have been missed; watching %s again", watcher->path);
    if (watcher->as_json)
        puts("{\"type\":\"resync_required\",\"reason\":\"file_watch_restarted\"}");
}

/* Returns 1 at the end of the watch. */
static int on_event(const struct watcher *watcher, const json_t *event, struct error *err)
{
    const char *type = reply_text(event, "type");
    if (text_equal(type, "file_event"))
        print_event(watcher, event);
    else if (text_equal(type, "attached") && !watcher->give_up_at)
        print_notice("watching %s", watcher->path);
    else if (text_equal(type, "attached") || text_equal(type, "resync_required"))
        print_gap(watcher);
    else if (text_equal(type, "error"))
        return error_set(
            err, json_is_true(json_object_get(event, "retryable")) ? ERR_UNAVAILABLE : ERR_INTERNAL,
            "%s", reply_text(event, "message"));
    else if (text_equal(type, "closed") &&
             !text_equal(reply_text(event, "reason"), "backend_closed"))
        return error_set(err, ERR_FORBIDDEN, "the watch was ended: %s",
                         reply_text(event, "reason"));
    return text_equal(type, "closed");
}

static int read_events(const struct watcher *watcher, struct client_stream *stream,
                       struct error *err)
{
    for (;;) {
        AUTO_JSON json_t *event = NULL;
        char id[EVENT_ID_SIZE];
        int result = client_stream_next(stream, &event, id, err) ?: on_event(watcher, event, err);
        if (result != 0)
            return MIN(result, 0);
        if (fflush(stdout) != 0)
            return error_set(err, ERR_INTERNAL, "cannot write the output");
    }
}

static int watch_once(struct client *client, const char *url, const json_t *body,
                      struct watcher *watcher, struct error *err)
{
    AUTO_JSON json_t *session = NULL;
    if (client_call(client, "POST", url, body, &session, err) < 0)
        return error_failure(err->code);
    const json_t *attach = json_object_get(session, "attach");
    struct client_stream *stream = NULL;
    if (client_stream_open(client, reply_text(attach, "events_url"), reply_text(attach, "token"),
                           "", &stream, err) < 0)
        return error_failure(err->code);
    int result = read_events(watcher, stream, err);
    client_stream_close(stream);
    watcher->give_up_at = deadline_in(STREAM_PATIENCE_MS);
    return result;
}

int verb_watch(struct client *client, const struct args *args, struct error *err)
{
    AUTO(copy_path_free) struct copy_path target = copy_path_parse(args->operands.items[0]);
    if (!target.sandbox)
        return error_set(err, ERR_INVALID, "name what to watch as SANDBOX:PATH");
    AUTO_FREE char *url = sandbox_path(client, target.sandbox, "/file-watch-sessions", err);
    if (!url)
        return error_failure(err->code);
    AUTO_JSON json_t *body = remote_body(target.whole, args);
    json_object_set_new(body, "recursive", json_boolean(args_get(args, OPTION_WATCH_RECURSIVE)));

    struct watcher watcher = {.path = target.whole, .as_json = args_get(args, OPTION_JSON)};
    for (;;) {
        int result = watch_once(client, url, body, &watcher, err);
        if ((result != ERR_CLOSED && !error_is_transient(result)) ||
            clock_ms() > watcher.give_up_at)
            return result;
        if (client_pause(client, RETRY_MS, err) < 0)
            return error_failure(err->code);
    }
}
