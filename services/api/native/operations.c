#include "base/text.h"
#include "core/operation.h"
#include "native/feed.h"
#include "native/handlers.h"

#include <string.h>

static json_t *render_target(const char *id, bool is_volume)
{
    return id_json(is_volume ? "" : SANDBOX_PREFIX, id);
}

static json_t *render_kind(const char *verb, bool is_of_volume)
{
    if (is_of_volume)
        return json_sprintf("%s_volume", verb);
    const char *rest = strchr(verb, '_');
    if (rest)
        return json_sprintf("%.*s_sandbox%s", (int)(rest - verb), verb, rest);
    return json_sprintf("%s_sandbox", verb);
}

static json_t *render_fork_result(const struct operation *operation)
{
    AUTO_JSON json_t *children = json_loads(operation->children ?: "[]", 0, NULL);
    json_t *results = json_array();
    for (size_t i = 0; i < json_array_size(children); i++) {
        const char *child = json_string_value(json_array_get(children, i));
        json_array_append_new(results,
                              json_pack("{s:o}", "sandbox_id", id_json(SANDBOX_PREFIX, child)));
    }
    return json_pack("{s:s, s:o}", "type", "fork", "results", results);
}

static json_t *render_result(const struct operation *operation)
{
    if (operation->is_of_volume)
        return json_pack("{s:s, s:s, s:s?}", "type", "volume", "volume_id", operation->sandbox_id,
                         "state", operation->result_state);
    if (text_equal(operation->verb, "fork"))
        return render_fork_result(operation);
    return json_pack(
        "{s:s, s:o, s:s?, s:s?, s:n, s:o*}", "type", "sandbox", "sandbox_id",
        id_json(SANDBOX_PREFIX, operation->sandbox_id), "state", operation->result_state, "action",
        text_equal(operation->verb, "create") ? NULL : operation->verb, "controller_response",
        "snapshot_id",
        operation->snapshot_id ? id_json(SNAPSHOT_PREFIX, operation->snapshot_id) : NULL);
}

static json_t *render_error(const struct operation *operation)
{
    const char *reason = operation->error_reason;
    bool is_conflict = error_from_name(operation->error_code ?: "") == ERR_CONFLICT;
    const char *state = is_conflict ? operation->result_state : NULL;
    return json_pack("{s:o, s:o, s:o, s:o*, s:s*, s:o*}", "operation_id",
                     id_json(OPERATION_PREFIX, operation->id), "kind",
                     render_kind(operation->verb, operation->is_of_volume), "message",
                     json_text(operation->error_message ?: operation->state), "reason",
                     reason && *reason ? json_text(reason) : NULL, "state", state, "wake",
                     state ? fault_wake_request(operation->sandbox_id, state) : NULL);
}

static void add_recovery(json_t *rendered, const char *stored)
{
    if (stored)
        json_object_set_new(rendered, "recovery", json_loads(stored, 0, NULL));
}

json_t *render_operation(const PGresult *rows, int row)
{
    struct operation operation = operation_at(rows, row);
    bool succeeded = text_equal(operation.state, "succeeded");
    bool failed = operation.completed_at && !succeeded;
    json_t *rendered = json_pack(
        "{s:o, s:o, s:s, s:s, s:o, s:o, s:s}", "id", id_json(OPERATION_PREFIX, operation.id),
        "kind", render_kind(operation.verb, operation.is_of_volume), "state", operation.state,
        "target_type", operation.is_of_volume ? "volume" : "sandbox", "target_id",
        render_target(operation.sandbox_id, operation.is_of_volume), "progress_message",
        json_text(operation.progress), "origin", operation.origin);
    json_object_update_new(
        rendered,
        json_pack("{s:s?, s:o?, s:o?, s:s, s:s?, s:s?, s:s}", "terminal_error_code",
                  failed ? fault_operation_code(operation.error_code ?: "") : NULL,
                  "terminal_error", failed ? render_error(&operation) : NULL, "result",
                  succeeded ? render_result(&operation) : NULL, "created_at", operation.created_at,
                  "started_at", operation.started_at, "completed_at", operation.completed_at,
                  "updated_at", operation.updated_at));
    add_recovery(rendered, operation.recovery);
    return rendered;
}

int get_operation(struct call *call, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = operation_get(call->org_id, call->id, &rows, err);
    return r < 0 ? r : call_reply(call, render_operation(rows, 0));
}

static json_t *render_event(const PGresult *rows, int row, char type[EVENT_TYPE_SIZE])
{
    struct operation_event event = operation_event_at(rows, row);
    text_format(type, EVENT_TYPE_SIZE, "operation.%s", event.type);
    json_t *detail = json_pack(
        "{s:o, s:o, s:s, s:o, s:s, s:s?}", "kind", render_kind(event.verb, event.is_of_volume),
        event.is_of_volume ? "volume_id" : "sandbox_id",
        render_target(event.sandbox_id, event.is_of_volume), "state", event.state, "message",
        json_text(event.message), "origin", event.origin, "sandbox_state",
        event.is_of_volume ? NULL : event.sandbox_state);
    add_recovery(detail, event.recovery);
    return json_pack("{s:o, s:I, s:s, s:o, s:s}", "operation_id",
                     id_json(OPERATION_PREFIX, event.operation_id), "sequence",
                     (json_int_t)event.sequence, "event_type", type, "event", detail, "created_at",
                     event.created_at);
}

int get_operation_events(struct call *call, struct error *err)
{
    static const struct feed_form form = {"operation events", feed_open_operation, render_event};
    return feed_reply(call, &form, call->id, call_wants_stream(call), err);
}

/* The contract has only the stream, so a page must be asked for. */
int stream_lifecycle_events(struct call *call, struct error *err)
{
    static const struct feed_form form = {"lifecycle events", feed_open_sandbox, render_event};
    const struct url *url = http_url(call->exchange);
    const char *accept = http_header(call->exchange, "accept") ?: "";
    bool wants_page =
        !call_wants_stream(call) && (url_param(url, "limit") || url_param(url, "cursor") ||
                                     strcasestr(accept, "application/json"));
    return feed_reply(call, &form, call->sandbox_id, !wants_page, err);
}
