#include "native/outlet.h"

#include "base/log.h"
#include "guest/terminal.h"
#include "native/sessions.h"

void outlet_open(struct outlet *outlet)
{
    if (!outlet->is_open && !outlet->ws)
        sse_start(outlet->call->exchange, outlet->call->route->status);
    outlet->is_open = true;
    waitq_wake_all(&outlet->opened);
}

int64_t outlet_next_id(struct outlet *outlet)
{
    if (!outlet->is_numbered)
        return SSE_NO_ID;
    return outlet->last_id += outlet->last_id < INT64_MAX;
}

void outlet_add_text(struct outlet *outlet, const char *type, int64_t id, const struct buf *event)
{
    if (outlet->is_closed)
        return;
    if (outlet->ws)
        websocket_add(outlet->ws, WS_TEXT, event->data, event->length);
    else
        sse_add(outlet->call->exchange, type, id, event->data, event->length);
}

void outlet_add(struct outlet *outlet, const char *type, int64_t id, json_t *fields)
{
    AUTO_JSON json_t *event = json_pack("{s:s}", "type", type);
    json_object_update_new(event, fields);
    AUTO_BUF struct buf text = {0};
    json_append(&text, event, 0);
    outlet_add_text(outlet, type, id, &text);
}

void outlet_add_attached(struct outlet *outlet, enum session_kind kind, const char *session_id,
                         int64_t generation, const char *node_id)
{
    outlet_open(outlet);
    outlet_add(outlet, "attached", SSE_NO_ID,
               json_pack("{s:o, s:I, s:s}", "session_id", id_json(session_prefix(kind), session_id),
                         "route_generation", (json_int_t)generation, "current_node_id", node_id));
}

static const char *code_for(const struct error *err, const struct fault *fault)
{
    if (text_equal(err->reason, REASON_TOO_MANY_STREAMS))
        return "too_many_attached_streams";
    if (text_equal(err->reason, REASON_ALREADY_ATTACHED))
        return REASON_ALREADY_ATTACHED;
    if (text_equal(err->reason, "exec_failed") || text_equal(err->reason, "start_failed"))
        return "process_not_started";
    if (err->code == ERR_CONFLICT)
        return "route_state_invalid";
    if (err->code == ERR_NOT_FOUND && !text_equal(err->reason, REASON_NO_PATH))
        return "session_not_found";
    if (err->code == ERR_UNAUTHORIZED)
        return "unauthenticated";
    if (err->code == ERR_FORBIDDEN)
        return "forbidden";
    if (text_equal(err->reason, REASON_NOT_READY))
        return "session_not_ready";
    return fault->status == 500 ? "internal" : "backend_stream_error";
}

void outlet_add_error(struct outlet *outlet, const char *code, const struct error *err)
{
    struct fault fault = fault_from(err, PLANE_DATA);
    if (fault_is_ours(&fault, err))
        log_error("a stream failed", LOG_TEXT("request_id", outlet->call->request_id),
                  LOG_ERROR(err));
    fault.code = code ?: code_for(err, &fault);
    fault.retryable |= text_equal(err->reason, REASON_ALREADY_ATTACHED);
    json_t *fields = fault_render(&fault, err, outlet->call->sandbox_id);
    /* A WebSocket has had its 101 before anything can fail. */
    if (outlet->ws)
        json_object_set_new(fields, "status", json_integer(fault.status));
    outlet_add(outlet, "error", outlet->ws ? SSE_NO_ID : outlet_next_id(outlet), fields);
}

void outlet_add_closed(struct outlet *outlet, const char *reason)
{
    outlet_add(outlet, "closed", outlet_next_id(outlet), json_pack("{s:s}", "reason", reason));
    outlet->is_closed = true;
}

void outlet_end_with_error(struct outlet *outlet, const char *code, const struct error *err)
{
    if (err->code == ERR_CANCELED)
        return;
    outlet_add_error(outlet, code, err);
    outlet_add_closed(outlet, "error");
}

int outlet_flush(struct outlet *outlet, struct error *err)
{
    return outlet->ws ? websocket_flush(outlet->ws, err) : sse_flush(outlet->call->exchange, err);
}
