#include "base/text.h"
#include "core/operation.h"
#include "http/sse.h"
#include "native/handlers.h"

#include <inttypes.h>

static json_t *render_kind(const char *verb)
{
    return json_sprintf("%s_sandbox", verb);
}

static json_t *render_result(const struct operation *operation)
{
    return json_pack(
        "{s:s, s:o, s:s?, s:s?, s:n}", "type", "sandbox", "sandbox_id",
        id_json(SANDBOX_PREFIX, operation->sandbox_id), "state", operation->result_state, "action",
        text_equal(operation->verb, "create") ? NULL : operation->verb, "controller_response");
}

static json_t *render_error(const struct operation *operation)
{
    const char *reason = operation->error_reason;
    return json_pack("{s:o, s:o, s:o, s:o*}", "operation_id",
                     id_json(OPERATION_PREFIX, operation->id), "kind", render_kind(operation->verb),
                     "message", json_text(operation->error_message ?: operation->state), "reason",
                     reason && *reason ? json_text(reason) : NULL);
}

json_t *render_operation(const PGresult *rows)
{
    struct operation operation = operation_at(rows);
    bool succeeded = text_equal(operation.state, "succeeded");
    bool failed = operation.completed_at && !succeeded;
    json_t *rendered =
        json_pack("{s:o, s:o, s:s, s:s, s:o, s:o}", "id", id_json(OPERATION_PREFIX, operation.id),
                  "kind", render_kind(operation.verb), "state", operation.state, "target_type",
                  "sandbox", "target_id", id_json(SANDBOX_PREFIX, operation.sandbox_id),
                  "progress_message", json_text(operation.progress));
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
    json_t *detail = json_pack("{s:o, s:o, s:s, s:o}", "kind", render_kind(event.verb),
                               "sandbox_id", id_json(SANDBOX_PREFIX, event.sandbox_id), "state",
                               event.state, "message", json_text(event.message));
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

static bool position_is_valid(const char *text)
{
    uint64_t position;
    return text_to_u64(text, INT64_MAX, &position);
}

static int list_operation_events(struct call *call, struct error *err)
{
    AUTO_PAGE struct page page;
    int r = page_open(&page, call, "operation events", position_is_valid, err);
    if (r < 0)
        return r;
    uint64_t after = 0;
    text_to_u64(page.range.after ?: "0", INT64_MAX, &after);

    AUTO(feed_close) struct feed feed = {0};
    AUTO_ROWS PGresult *rows = NULL;
    if (feed_open_operation(call->org_id, call->id, (int64_t)after, &feed, err) < 0 ||
        feed_peek(&feed, page.range.limit, &rows, err) < 0)
        return error_failure(err->code);
    for (int i = 0; i < PQntuples(rows) && !page.more; i++) {
        struct operation_event event = operation_event_at(rows, i);
        AUTO_FREE char *key = xasprintf("%" PRId64, event.position);
        page_add(&page, key, render_event(event));
    }
    return page_reply(&page, call);
}

int get_operation_events(struct call *call, struct error *err)
{
    if (!call_wants_stream(call))
        return list_operation_events(call, err);
    int64_t after;
    AUTO(feed_close) struct feed feed = {0};
    if (call_last_event_id(call, &after, err) < 0 ||
        feed_open_operation(call->org_id, call->id, after, &feed, err) < 0)
        return error_failure(err->code);
    return stream_feed(call, &feed, err);
}

int stream_lifecycle_events(struct call *call, struct error *err)
{
    int64_t after;
    AUTO(feed_close) struct feed feed = {0};
    if (call_last_event_id(call, &after, err) < 0 ||
        feed_open_sandbox(call->org_id, call->sandbox_id, after, &feed, err) < 0)
        return error_failure(err->code);
    return stream_feed(call, &feed, err);
}
