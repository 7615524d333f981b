#include "native/call.h"

#include "base/log.h"
#include "base/text.h"
#include "crypto/sha256.h"
#include "http/sse.h"
#include "native/fault.h"
#include "native/trail.h"

#include <string.h>

struct actor call_actor(const struct call *call)
{
    return (struct actor){&call->principal, call->org_id, http_peer(call->exchange),
                          call->request_id};
}

int call_reply(struct call *call, json_t *body)
{
    trail_end(call, NULL);
    request_respond(call->exchange, call->route->status, body);
    json_decref(body);
    return 0;
}

static struct fault judge(const struct call *call, const struct error *err, enum plane plane)
{
    struct fault fault = fault_from(err, plane);
    /* A proxied path is the user's own. */
    const char *path = call->rest ? call->route->path : http_path(call->exchange);
    if (fault_is_ours(&fault, err))
        log_error("a request failed", LOG_TEXT("request_id", call->request_id),
                  LOG_TEXT("path", path), LOG_ERROR(err));
    return fault;
}

static json_t *render_flat(const struct call *call, const struct fault *fault,
                           const struct error *err)
{
    json_t *error =
        json_pack("{s:s, s:o, s:s, s:b, s:o}", "code", fault->code, "message",
                  json_text(fault->message), "request_id", call->request_id, "retryable",
                  fault->retryable, "details", fault_details(err, call->sandbox_id));
    /* The contract's login and admin errors are {"error": text}. */
    const char *path = http_path(call->exchange);
    if (text_after(path, "/auth/") || text_after(path, "/admin/"))
        json_object_set(error, "error", json_object_get(error, "message"));
    return error;
}

void call_fail(struct call *call, const struct error *err)
{
    trail_end(call, err);
    struct fault fault = judge(call, err, call->listener->plane);
    if (fault.status == 422 && call->route && strchr(call->route->path, ':'))
        fault.status = 400;
    if (fault.status == 401)
        http_add_header(call->exchange, "WWW-Authenticate", "Bearer");
    if (fault.retry_after_s > 0) {
        char seconds[16];
        text_format(seconds, sizeof(seconds), "%d", fault.retry_after_s);
        http_add_header(call->exchange, "Retry-After", seconds);
    }
    AUTO_JSON json_t *body =
        call->listener->plane == PLANE_DATA
            ? json_pack("{s:o}", "error", fault_render(&fault, err, call->sandbox_id))
            : render_flat(call, &fault, err);
    request_respond(call->exchange, fault.status, body);
}

bool call_wants_stream(const struct call *call)
{
    return strcasestr(http_header(call->exchange, "accept") ?: "", "text/event-stream") != NULL;
}

int call_last_event_id(const struct call *call, int64_t *ret, struct error *err)
{
    const char *text = http_header(call->exchange, "last-event-id") ?: "";
    uint64_t id = 0;
    if (*text && !text_to_u64(text, INT64_MAX, &id))
        return error_set(err, ERR_INVALID, "Last-Event-ID must be a number from 0 to 2^63-1");
    *ret = (int64_t)id;
    return 0;
}

void call_add_event(struct call *call, const char *type, int64_t id, json_t *data)
{
    AUTO_BUF struct buf text = {0};
    json_append(&text, data, 0);
    json_decref(data);
    sse_add(call->exchange, type, id, text.data, text.length);
}

void call_add_error_event(struct call *call, const struct error *err)
{
    struct fault fault = judge(call, err, PLANE_DATA);
    if (err->code == ERR_CONFLICT)
        fault.code = "route_state_invalid";
    else if (err->code == ERR_NOT_FOUND)
        fault.code = "session_not_found";
    else if (fault.status != 500)
        fault.code = "backend_stream_error";
    json_t *event = json_pack("{s:s}", "type", "error");
    json_object_update_new(event, fault_render(&fault, err, call->sandbox_id));
    call_add_event(call, "error", SSE_NO_ID, event);
}

struct idempotency call_idempotency(const struct call *call, json_t *meaning)
{
    struct idempotency idempotency;
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "native %s %s %s", call->route->method, call->route->path,
               http_header(call->exchange, "idempotency-key"));
    sha256_hex(text.data, text.length, idempotency.key);

    buf_clear(&text);
    buf_printf(&text, "v1 %s ", call->sandbox_id);
    if (meaning)
        json_append(&text, meaning, JSON_SORT_KEYS);
    json_decref(meaning);
    sha256_hex(text.data, text.length, idempotency.request);
    return idempotency;
}
