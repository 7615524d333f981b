/* File-watch sessions, and change tracking. */
#include "native/routes/watches.h"

#include "core/changes.h"
#include "core/watch.h"
#include "native/attach.h"
#include "native/file_name.h"
#include "native/sessions.h"
#include "native/watch_body.h"

#include <string.h>

/* The agent's ERR_NOT_FOUND, as against ours for a sandbox. */
static int explain(struct error *err)
{
    if (err->code == ERR_NOT_FOUND && text_equal(err->reason, "no_path"))
        text_copy(err->reason, sizeof(err->reason), REASON_NO_PATH);
    return error_failure(err->code);
}

int create_file_watch_session(struct call *call, struct error *err)
{
    json_t *target = NULL;
    int r = body_file_watch(call->body, &target, err);
    return r < 0 ? r : reply_new_session(call, SESSION_FILE_WATCH, target, err);
}

static void add_resync(struct outlet *outlet, const char *reason)
{
    outlet_add(outlet, "resync_required", outlet_next_id(outlet),
               json_pack("{s:s}", "reason", reason));
}

static void add_events(struct outlet *outlet, const Guest__WatchEvents *events)
{
    for (size_t i = 0; i < events->n_events; i++) {
        int64_t id = outlet_next_id(outlet);
        json_t *fields = json_pack("{s:I, s:s}", "seq", (json_int_t)id, "kind",
                                   change_kind_name(events->events[i]->kind));
        change_set_path(fields, "path", events->events[i]->path);
        outlet_add(outlet, "file_event", id, fields);
    }
    if (events->lost)
        add_resync(outlet, "file_watch_restarted");
}

/* Returns whether more will follow. */
static bool add_news(struct outlet *outlet, const struct watch_news *news)
{
    switch (news->kind) {
    case WATCH_EVENTS:
        add_events(outlet, news->events);
        return !news->events->gone;
    case WATCH_RECONNECTING:
        outlet_add(outlet, "backend_reconnecting", outlet_next_id(outlet),
                   json_pack("{s:I, s:s}", "route_generation", (json_int_t)news->generation,
                             "reason",
                             news->is_planned ? "route_generation_changed" : "backend_restart"));
        break;
    case WATCH_RECONNECTED:
        outlet_add(outlet, "backend_reconnected", outlet_next_id(outlet),
                   json_pack("{s:I, s:s}", "route_generation", (json_int_t)news->generation,
                             "current_node_id", news->node_id));
        add_resync(outlet, "file_watch_restarted");
        break;
    }
    return true;
}

int attach_watch(struct outlet *outlet, const struct grant *grant, int64_t last_event_id,
                 struct error *err)
{
    /* The target has both forms of a name that is not UTF-8. */
    AUTO_JSON json_t *target = json_copy(grant->target);
    if (json_object_get(target, "path_base64"))
        json_object_del(target, "path");
    AUTO_FREE char *path = NULL;
    if (file_name_from_body(target, "path", &path, err) < 0)
        return error_set(err, ERR_INTERNAL, "stored target: %s", err->message);

    Guest__WatchPath wanted = GUEST__WATCH_PATH__INIT;
    wanted.path = (ProtobufCBinaryData){strlen(path), (uint8_t *)path};
    wanted.recursive = json_is_true(json_object_get(target, "recursive"));
    Guest__WatchCall call = GUEST__WATCH_CALL__INIT;
    call.user = (char *)(json_get_text(target, "user") ?: "");
    call.verb_case = GUEST__WATCH_CALL__VERB_WATCH;
    call.watch = &wanted;
    AUTO(watch_close) struct watch *watch = NULL;
    if (watch_open(grant, &call, &watch, err) < 0)
        return explain(err);

    outlet->is_numbered = true;
    outlet->last_id = last_event_id;
    outlet_add_attached(outlet, grant->kind, grant->id, grant->generation, grant->node_id);
    if (last_event_id > 0)
        add_resync(outlet, "cursor_replay_unavailable");
    struct watch_news news;
    do {
        if (outlet_flush(outlet, err) < 0 || watch_next(watch, &news, err) < 0)
            return explain(err);
    } while (add_news(outlet, &news));
    return 0;
}

static int reply_state(struct call *call, const Guest__WatchCall *request, struct error *err)
{
    AUTO_MESSAGE Guest__Reply *reply = NULL;
    if (changes_call(call->org_id, call->sandbox_id, request, &reply, err) < 0)
        return explain(err);
    AUTO_JSON json_t *all = changes_render(reply->watch->changes);
    return call_reply(call,
                      json_pack("{s:b, s:O}", "monitoring_enabled", reply->watch->changes->enabled,
                                "observed_since", json_object_get(all, "observed_since")));
}

int enable_changes(struct call *call, struct error *err)
{
    struct changes_spec spec;
    if (body_changes_enable(call->body, &spec, err) < 0)
        return error_failure(err->code);
    Guest__WatchCall request = GUEST__WATCH_CALL__INIT;
    request.user = (char *)spec.user;
    request.verb_case = GUEST__WATCH_CALL__VERB_ENABLE;
    request.enable = &spec.message;
    return reply_state(call, &request, err);
}

int disable_changes(struct call *call, struct error *err)
{
    Guest__DisableChanges disable = GUEST__DISABLE_CHANGES__INIT;
    Guest__WatchCall request = GUEST__WATCH_CALL__INIT;
    request.verb_case = GUEST__WATCH_CALL__VERB_DISABLE;
    request.disable = &disable;
    return reply_state(call, &request, err);
}

int list_modified(struct call *call, struct error *err)
{
    struct changes_query query;
    Guest__WatchCall request = GUEST__WATCH_CALL__INIT;
    request.verb_case = GUEST__WATCH_CALL__VERB_LIST;
    request.list = &query.message;
    int64_t history = 0;
    AUTO_MESSAGE Guest__Reply *reply = NULL;
    /* The history is read first: a rollback in between then shows at the next call. */
    if (body_modified(call->body, &query, err) < 0 ||
        changes_history(call->org_id, call->sandbox_id, &history, err) < 0 ||
        changes_call(call->org_id, call->sandbox_id, &request, &reply, err) < 0)
        return error_failure(err->code);

    /* Files may have changed unseen: by a rollback, or while nothing was tracked. */
    Guest__ChangeList *list = reply->watch->changes;
    if (query.has_cursor && (query.history != history || !list->enabled ||
                             query.message.after_stamp < list->observed_stamp))
        list->overflowed = true;
    json_t *rendered = changes_render(list);
    AUTO_FREE char *cursor = changes_cursor(history, list->now_stamp);
    json_object_set_new(rendered, "cursor", json_string(cursor));
    return call_reply(call, rendered);
}
