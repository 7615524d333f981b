#include "native/call.h"

#include "base/log.h"
#include "base/text.h"
#include "crypto/sha256.h"
#include "dialect/cursor.h"
#include "http/sse.h"
#include "native/trail.h"

#include <string.h>

#define PAGE_DEFAULT 100
#define PAGE_MAX 1000
#define PAGE_MAX_BYTES (MIB(8) - CURSOR_MAX)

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
    /* A proxied path is the user's own, and so is the failure of their server. */
    const char *path = call->rest ? call->route->path : http_path(call->exchange);
    bool is_theirs =
        text_equal(err->reason, "port_unreachable") || text_equal(err->reason, "bad_reply");
    if (fault.status == 500 || (fault.status == 502 && !is_theirs))
        log_error("a request failed", LOG_TEXT("request_id", call->request_id),
                  LOG_TEXT("path", path), LOG_ERROR(err));
    return fault;
}

/* The shape that the data plane's errors and a stream's `error` event share. */
static json_t *render_nested(const struct call *call, const struct fault *fault,
                             const struct error *err)
{
    json_t *error = json_pack("{s:s, s:o, s:b}", "code", fault->code, "message",
                              json_text(fault->message), "retryable", fault->retryable);
    AUTO_JSON json_t *details = fault_details(err, call->sandbox_id);
    if (json_array_size(details) > 0)
        json_object_set(error, "details", details);
    return error;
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
    AUTO_JSON json_t *body = call->listener->plane == PLANE_DATA
                                 ? json_pack("{s:o}", "error", render_nested(call, &fault, err))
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
    json_object_update_new(event, render_nested(call, &fault, err));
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

int page_open(struct page *page, const struct call *call, const char *collection,
              bool (*key_is_valid)(const char *key), struct error *err)
{
    *page = (struct page){.collection = collection};
    const char *limit_text = url_param(http_url(call->exchange), "limit");
    const char *cursor = url_param(http_url(call->exchange), "cursor");
    uint64_t limit = 0;
    if (limit_text && *limit_text && !text_to_u64(limit_text, UINT16_MAX, &limit))
        return error_set(err, ERR_INVALID, "`limit` must be a number from 0 to 65535");
    if (cursor && *cursor) {
        page->after = cursor_decode(collection, cursor);
        if (!page->after || !key_is_valid(page->after))
            return error_set(err, ERR_INVALID, "`cursor` is not a cursor of a list of %s",
                             collection);
    }
    page->range = (struct range){page->after, limit ? (int)MIN(limit, PAGE_MAX) : PAGE_DEFAULT};
    return 0;
}

static bool is_number(const char *text)
{
    uint64_t number;
    return text_to_u64(text, INT64_MAX, &number);
}

int page_open_numbered(struct page *page, const struct call *call, const char *collection,
                       int64_t *after, struct error *err)
{
    uint64_t number = 0;
    int r = page_open(page, call, collection, is_number, err);
    text_to_u64(page->range.after ?: "0", INT64_MAX, &number);
    *after = (int64_t)number;
    return r;
}

void page_add(struct page *page, const char *key, json_t *item)
{
    AUTO_BUF struct buf text = {0};
    buf_puts(&text, page->count > 0 ? "," : "");
    json_append(&text, item, 0);
    page->more = page->count == page->range.limit ||
                 (page->count > 0 && page->items.length + text.length > PAGE_MAX_BYTES);
    if (!page->more) {
        buf_append(&page->items, text.data, text.length);
        text_copy(page->last_key, sizeof(page->last_key), key);
        page->count++;
    }
    json_decref(item);
}

int page_reply(const struct page *page, struct call *call)
{
    AUTO_FREE char *cursor = page->more ? cursor_encode(page->collection, page->last_key) : NULL;
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "{\"data\":[%s],\"next_cursor\":", buf_text(&page->items));
    if (cursor)
        buf_printf(&text, "\"%s\"}\n", cursor);
    else
        buf_puts(&text, "null}\n");
    http_add_header(call->exchange, "Cache-Control", "no-store");
    http_respond(call->exchange, 200, "application/json", text.data, text.length);
    return 0;
}

int page_reply_with(struct page *page, struct call *call, const json_t *items)
{
    for (size_t i = 0; i < json_array_size(items) && !page->more; i++) {
        json_t *item = json_array_get(items, i);
        page_add(page, json_get_text(item, "id"), json_incref(item));
    }
    return page_reply(page, call);
}

void page_free(struct page *page)
{
    free(page->after);
    buf_free(&page->items);
}
