#include "base/text.h"
#include "core/operation.h"
#include "http/sse.h"
#include "native/handlers.h"

#include <string.h>

static json_t *render_kind(const char *verb)
{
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
                     id_json(OPERATION_PREFIX, operation->id), "kind", render_kind(operation->verb),
                     "message", json_text(operation->error_message ?: operation->state), "reason",
                     reason && *reason ? json_text(reason) : NULL, "state", state, "wake",
                     state ? fault_wake_request(operation->sandbox_id, state) : NULL);
}

json_t *render_operation(const PGresult *rows)
{
    struct operation operation = operation_at(rows);
    bool succeeded = text_equal(operation.state, "succeeded");
    bool failed = operation.completed_at && !succeeded;
    json_t *rendered =
        json_pack("{s:o, s:o, s:s, s:s, s:o, s:o, s:s}", "id", id_json(OPERATION_PREFIX, operation.id),
                  "kind", render_kind(operation.verb), "state", operation.state, "target_type",
                  "sandbox", "target_id", id_json(SANDBOX_PREFIX, operation.sandbox_id),
                  "progress_message", json_text(operation.progress), "origin", operation.origin);
    json_object_update_new(
        rendered,
        json_pack("{s:s?, s:o?, s:o?, s:s, s:s?, s:s?, s:s}", "terminal_error_code",
                  failed ? fault_operation_code(operation.error_code ?: "") : NULL,
                  "terminal_error", failed ? render_error(&operation) : NULL, "result",
                  succeeded ? render_result(&operation) : NULL, "created_at", operation.created_at,
                  "started_at", operation.started_at, "completed_at", operation.completed_at,
                  "updated_at", operation.updated_at));
    return rendered;
}

int get_operation(struct call *call, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = operation_get(call->org_id, call->id, &rows, err);
    return r < 0 ? r : call_reply(call, render_operation(rows));
}

static json_t *render_event(struct operation_event event)
{
    json_t *detail = json_pack("{s:o, s:o, s:s, s:o, s:s, s:s?}", "kind", render_kind(event.verb),
                               "sandbox_id", id_json(SANDBOX_PREFIX, event.sandbox_id), "state",
                               event.state, "message", json_text(event.message), "origin", event.origin, "sandbox_state", event.sandbox_state);
    return json_pack("{s:o, s:I, s:s+, s:o, s:s}", "operation_id",
                     id_json(OPERATION_PREFIX, event.operation_id), "sequence",
                     (json_int_t)event.sequence, "event_type", "operation.", event.type, "event",
                     detail, "created_at", event.created_at);
}

static int stream_feed(struct call *call, struct feed *feed, struct error *err)
{
    int count = core_stream_enter(err);
    if (count < 0)
        return count;
    sse_start(call->exchange, 200);
    while (sse_flush(call->exchange, err) == 0) {
        AUTO_ROWS PGresult *rows = NULL;
        count = feed_next(feed, &rows, err);
        if (count < 0)
            call_add_error_event(call, err);
        if (count <= 0)
            break;
        for (int i = 0; i < count; i++) {
            struct operation_event event = operation_event_at(rows, i);
            AUTO_FREE char *type = xasprintf("operation.%s", event.type);
            call_add_event(call, type, event.position, render_event(event));
        }
    }
    core_stream_leave();
    return 0;
}

typedef int feed_opener(const char *org_id, const char *id, int64_t after, struct feed *ret,
                        struct error *err);

static int list_feed(struct call *call, feed_opener *open_feed, const char *id, struct error *err)
{
    AUTO_PAGE struct page page;
    int64_t after;
    AUTO(feed_close) struct feed feed = {0};
    AUTO_ROWS PGresult *rows = NULL;
    if (page_open_numbered(&page, call, "operation events", &after, err) < 0 ||
        open_feed(call->org_id, id, after, &feed, err) < 0 ||
        feed_peek(&feed, page.range.limit, &rows, err) < 0)
        return error_failure(err->code);
    for (int i = 0; i < PQntuples(rows) && !page.more; i++) {
        struct operation_event event = operation_event_at(rows, i);
        page_add(&page, DB_INT(event.position), render_event(event));
    }
    return page_reply(&page, call);
}

static int follow_feed(struct call *call, feed_opener *open_feed, const char *id, struct error *err)
{
    int64_t after;
    AUTO(feed_close) struct feed feed = {0};
    if (call_last_event_id(call, &after, err) < 0 ||
        open_feed(call->org_id, id, after, &feed, err) < 0)
        return error_failure(err->code);
    return stream_feed(call, &feed, err);
}

int get_operation_events(struct call *call, struct error *err)
{
    return (call_wants_stream(call) ? follow_feed : list_feed)(call, feed_open_operation, call->id,
                                                               err);
}

/* The contract has only the stream, so a page must be asked for. */
int stream_lifecycle_events(struct call *call, struct error *err)
{
    const struct url *url = http_url(call->exchange);
    const char *accept = http_header(call->exchange, "accept") ?: "";
    bool wants_page = !call_wants_stream(call) && (url_param(url, "limit") || url_param(url, "cursor") ||
                                                  strcasestr(accept, "application/json"));
    return (wants_page ? list_feed : follow_feed)(call, feed_open_sandbox, call->sandbox_id, err);
}
