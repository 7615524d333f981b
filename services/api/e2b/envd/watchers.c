/* Watches of a directory: streamed, or kept in the guest and polled. Neither misses an event
 * without saying so. */
#include "base/text.h"
#include "core/idle.h"
#include "core/node.h"
#include "dialect/shape.h"
#include "e2b/envd/connect.h"
#include "e2b/envd/entry.h"
#include "e2b/envd/names.h"
#include "e2b/routes/files.h"

#define KEEPALIVE "{\"keepalive\":{}}"
/* The agent first walks the whole tree. */
#define ANSWER_TIMEOUT_MS 120000
/* Both are above what an agent sends. */
#define DRAIN_MAX_BYTES MIB(64)
#define DRAIN_EVENTS_MAX 20000

struct watching {
    struct channel *channel;
    Guest__Reply *reply;
    const Guest__WatchEvents *latest;
};

#define AUTO_WATCHING AUTO(watching_close)

static void watching_close(struct watching *watching)
{
    channel_close(watching->channel);
    message_free(watching->reply);
}

static int nonsense(struct error *err)
{
    return error_set(err, ERR_PROTOCOL, "the sandbox's agent sent nonsense about a watch");
}

static int events_lost(struct error *err)
{
    return error_reason(err, ERR_PRECONDITION, REASON_DATA_LOST,
                        "the directory changed faster than its events were taken, and some were "
                        "lost: list it again");
}

/* Returns 1 with `latest`, or 0 at the deadline. */
static int receive(struct watching *watching, int64_t deadline, struct error *err)
{
    message_free(take(&watching->reply));
    int r = channel_receive(watching->channel, &watching->reply, deadline, err);
    if (r == ERR_TIMEOUT && clock_ms() >= deadline)
        return 0;
    if (r == ERR_TIMEOUT || r == ERR_CLOSED)
        return error_failure(node_error(err));
    if (r < 0)
        return r;
    if (watching->reply->result_case != GUEST__REPLY__RESULT_WATCH ||
        watching->reply->watch->kind_case != GUEST__WATCH_REPLY__KIND_EVENTS ||
        watching->reply->watch->events->n_events > DRAIN_EVENTS_MAX)
        return nonsense(err);
    watching->latest = watching->reply->watch->events;
    return 1;
}

static int receive_answer(struct watching *watching, struct error *err)
{
    int r = receive(watching, deadline_in(ANSWER_TIMEOUT_MS), err);
    if (r == 0)
        return error_set(err, ERR_UNAVAILABLE, "the sandbox's agent did not answer in time");
    return MIN(r, 0);
}

/* Waits for the first answer. */
static int ask(struct watching *watching, const struct e2b_call *call, Guest__WatchCall watch,
               struct error *err)
{
    char user[ENVD_USER_SIZE];
    watch.user = user;
    Guest__Request request = GUEST__REQUEST__INIT;
    request.call_case = GUEST__REQUEST__CALL_WATCH;
    request.watch = &watch;
    if (envd_user_parse(http_header(call->exchange, "authorization"), user, err) < 0 ||
        channel_open(call->org_id, call->sandbox_id, &request, &watching->channel, err) < 0 ||
        receive_answer(watching, err) < 0)
        return error_failure(err->code);
    return 0;
}

static int open_watch(struct watching *watching, const struct e2b_call *call, const json_t *message,
                      char *keep_as, struct error *err)
{
    json_t *path, *recursive, *with_entries, *allows_remote;
    Guest__WatchDirectory directory = GUEST__WATCH_DIRECTORY__INIT;
    if (shape_unpack(message,
                     MEMBERS({"path", JSON_STRING, false, &path},
                             {"recursive", JSON_TRUE, false, &recursive},
                             {"includeEntry", JSON_TRUE, false, &with_entries},
                             {"allowNetworkMounts", JSON_TRUE, false, &allows_remote}),
                     err) < 0 ||
        envd_path_parse(json_string_value(path), "path", &directory.path, err) < 0)
        return ERR_INVALID;
    directory.recursive = json_is_true(recursive);
    directory.with_entries = json_is_true(with_entries);
    directory.allows_remote = json_is_true(allows_remote);
    directory.keep_as = keep_as;
    Guest__WatchCall watch = GUEST__WATCH_CALL__INIT;
    watch.verb_case = GUEST__WATCH_CALL__VERB_DIRECTORY;
    watch.directory = &directory;
    return ask(watching, call, watch, err);
}

static int add_events(const Guest__WatchEvents *events, json_t *list, struct error *err)
{
    for (size_t i = 0; i < events->n_events; i++)
        if (json_array_append_new(list, entry_event_json(events->events[i])) < 0)
            return nonsense(err);
    return 0;
}

static int relay_events(struct connect_stream *stream, struct watching *watching, struct error *err)
{
    connect_add(stream, json_pack("{s:{}}", "start"));
    for (int r = connect_flush(stream, err); r >= 0;) {
        AUTO_JSON json_t *list = json_array();
        r = receive(watching, connect_wake_time(stream), err);
        if (r < 0 || (r > 0 && add_events(watching->latest, list, err) < 0))
            break;
        for (size_t i = 0; i < json_array_size(list); i++)
            connect_add(stream, json_pack("{s:O}", "filesystem", json_array_get(list, i)));
        if (r > 0 && (watching->latest->lost || watching->latest->gone))
            return watching->latest->lost ? events_lost(err) : 0;
        r = connect_tend(stream, KEEPALIVE, err);
    }
    return error_failure(err->code);
}

int envd_watch_dir(struct e2b_call *call, struct error *err)
{
    AUTO_STREAM struct connect_stream stream;
    AUTO_JSON json_t *message = NULL;
    if (connect_open(&stream, call, err) < 0 || connect_receive_only(&stream, &message, err) < 0 ||
        core_stream_enter(err) < 0)
        return error_failure(err->code);
    AUTO(idle_hold_release) struct idle_hold hold = {0};
    idle_hold_take(&hold, call->sandbox_id);
    AUTO_WATCHING struct watching watching = {0};
    int r = open_watch(&watching, call, message, "", err) ?: relay_events(&stream, &watching, err);
    core_stream_leave();
    return connect_end(&stream, r, err);
}

int envd_create_watcher(struct e2b_call *call, struct error *err)
{
    char id[UUID_SIZE];
    uuid_generate(id);
    AUTO_WATCHING struct watching watching = {0};
    return open_watch(&watching, call, call->body, id, err)
               ?: e2b_reply(call, json_pack("{s:s}", "watcherId", id));
}

static int ask_watcher(struct watching *watching, const struct e2b_call *call,
                       Guest__WatchCall__VerbCase verb, struct error *err)
{
    json_t *id;
    if (shape_unpack(call->body, MEMBERS({"watcherId", JSON_STRING, true, &id}), err) < 0)
        return ERR_INVALID;
    if (!uuid_is_valid(json_string_value(id)))
        return error_set(err, ERR_NOT_FOUND, "no such watcher");
    Guest__WatchCall watch = GUEST__WATCH_CALL__INIT;
    watch.verb_case = verb;
    watch.drain = (char *)json_string_value(id); /* `forget` is in the same place */
    return ask(watching, call, watch, err);
}

int envd_get_watcher_events(struct e2b_call *call, struct error *err)
{
    AUTO_WATCHING struct watching watching = {0};
    AUTO_LISTING struct listing list = {0};
    size_t size_bytes = 0, count = 0;
    int r = ask_watcher(&watching, call, GUEST__WATCH_CALL__VERB_DRAIN, err);
    for (; r == 0; r = receive_answer(&watching, err)) {
        const Guest__WatchEvents *events = watching.latest;
        size_bytes += guest__watch_events__get_packed_size(events);
        count += events->n_events;
        AUTO_JSON json_t *part = json_array();
        if (add_events(events, part, err) < 0 || count > DRAIN_EVENTS_MAX ||
            size_bytes > DRAIN_MAX_BYTES || (events->more && events->n_events == 0))
            return nonsense(err);
        for (size_t i = 0; i < json_array_size(part); i++)
            listing_add(&list, json_incref(json_array_get(part, i)));
        if (events->lost || list.is_too_long)
            return events_lost(err);
        if (!events->more)
            return connect_reply_listing(call, "events", &list, err);
    }
    return r;
}

int envd_remove_watcher(struct e2b_call *call, struct error *err)
{
    AUTO_WATCHING struct watching watching = {0};
    return ask_watcher(&watching, call, GUEST__WATCH_CALL__VERB_FORGET, err)
               ?: e2b_reply(call, json_object());
}
