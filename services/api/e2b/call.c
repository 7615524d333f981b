#include "e2b/call.h"

#include "base/log.h"
#include "base/text.h"
#include "core/rate.h"
#include "crypto/sha256.h"
#include "dialect/cursor.h"

#include <inttypes.h>
#include <string.h>

#define SURFACE "ecw"
#define PAGE_MAX 100

struct actor e2b_actor(const struct e2b_call *call)
{
    return (struct actor){&call->principal, call->org_id, http_peer(call->exchange),
                          call->request_id};
}

struct idempotency e2b_idempotency(void)
{
    struct idempotency idempotency;
    secret_generate(idempotency.key);
    text_copy(idempotency.request, sizeof(idempotency.request), idempotency.key);
    return idempotency;
}

struct idempotency e2b_given_idempotency(const struct e2b_call *call)
{
    const char *key = id_or_null(http_header(call->exchange, "idempotency-key"));
    if (!key)
        return e2b_idempotency();
    struct idempotency idempotency;
    AUTO_BUF struct buf text = {0};
    /* A replay hands out tokens, so it must come from one who sees what the first caller saw. */
    buf_printf(&text, "e2b %s %s %s", call->route->path, call->principal.viewer, key);
    sha256_hex(text.data, text.length, idempotency.key);

    buf_clear(&text);
    /* The body may hold secrets. The key is not stored, so it keeps them from being guessed. */
    buf_printf(&text, "v1 %s %s %s ", key, call->principal.project_id, call->sandbox_id);
    json_append(&text, call->body, JSON_SORT_KEYS);
    sha256_hex(text.data, text.length, idempotency.request);
    explicit_bzero(text.data, text.length);
    return idempotency;
}

/* A caller who is known counts against the rate even if refused. */
static int admit(struct e2b_call *call, int checked, struct error *err)
{
    if (!*call->principal.org_id)
        return checked;
    call->org_id = call->principal.org_id;
    return rate_admit(call->org_id, call->principal.requests_per_second, false, err) ?: checked;
}

int e2b_authenticate(struct e2b_call *call, struct error *err)
{
    const char *key =
        id_or_null(http_header(call->exchange, "x-api-key")) ?: request_bearer(call->exchange);
    if (!key)
        return error_set(err, ERR_UNAUTHORIZED,
                         "send an API key as X-API-Key: `spaceport env` prints E2B_API_KEY");
    const char *project = id_or_null(http_header(call->exchange, "x-space-project"));
    if (project && !text_is_utf8(project, strlen(project)))
        return error_set(err, ERR_INVALID, "X-Space-Project must be a project's name or id");
    /* Some clients insist on the prefix. */
    int r = auth_check(text_after(key, "e2b_") ?: key, SURFACE, project, &call->principal, err);
    return admit(call, r, err);
}

int e2b_authenticate_as(struct e2b_call *call, const char *key_id, struct error *err)
{
    return admit(call, auth_check_key(key_id, SURFACE, &call->principal, err), err);
}

int e2b_reply_with(struct e2b_call *call, int status, json_t *body)
{
    request_respond(call->exchange, status, body);
    json_decref(body);
    return 0;
}

int e2b_reply(struct e2b_call *call, json_t *body)
{
    return e2b_reply_with(call, call->route->status, body);
}

bool e2b_is_gone(const struct error *err)
{
    return text_equal(err->reason, E2B_REASON_GONE) ||
           (err->code == ERR_CONFLICT && text_after(err->reason, REASON_STATE_PREFIX));
}

struct fault e2b_judge(const struct e2b_call *call, const struct error *err)
{
    if (text_equal(err->reason, E2B_REASON_GONE) || (call->target.row && e2b_is_gone(err)))
        return (struct fault){.status = 502, .message = "The sandbox was not found"};
    struct fault fault = fault_from(err, PLANE_MANAGEMENT);
    if (text_equal(err->reason, "disk_full"))
        fault.status = 507;
    else if (fault.status == 422 || fault.status == 412)
        fault.status = 400;
    else if (err->code == ERR_TIMEOUT)
        fault = (struct fault){.status = 504, .message = err->message};
    if (fault.status == 500)
        log_error("a request failed", LOG_TEXT("request_id", call->request_id),
                  LOG_TEXT("route", call->route ? call->route->name : "none"), LOG_ERROR(err));
    return fault;
}

void e2b_fail(struct e2b_call *call, const struct error *err)
{
    struct fault fault = e2b_judge(call, err);
    if (fault.retry_after_s > 0)
        http_add_header(call->exchange, "Retry-After", DB_INT(fault.retry_after_s));
    json_t *body =
        json_pack("{s:i, s:o}", "code", fault.status, "message", json_text(fault.message));
    if (text_equal(err->reason, REASON_KEY_CONFLICT))
        json_object_set_new(body, "error_code", json_string("idempotency_request_mismatch"));
    if (text_equal(err->reason, E2B_REASON_SILENT))
        json_object_set_new(body, "error_code", json_string(E2B_REASON_SILENT));
    if (fault.status == 502 && *call->sandbox_id)
        json_object_set_new(body, "sandboxId", e2b_id_json(call->sandbox_id));
    e2b_reply_with(call, fault.status, body);
}

int e2b_param_number(const struct e2b_call *call, const char *key, int64_t min, int64_t max,
                     int64_t *ret, struct error *err)
{
    const char *text = url_param(&call->query, key);
    uint64_t number;
    if (!text || !*text)
        return 0;
    if (!text_to_u64(text, (uint64_t)max, &number) || (int64_t)number < min)
        return error_set(err, ERR_INVALID, "`%s` must be a number from %" PRId64 " to %" PRId64,
                         key, min, max);
    *ret = (int64_t)number;
    return 0;
}

int e2b_page_open(struct e2b_page *page, const struct e2b_call *call, const char *collection,
                  bool (*key_is_valid)(const char *key), struct error *err)
{
    *page = (struct e2b_page){.collection = collection, .items = json_array()};
    int64_t limit = PAGE_MAX;
    if (e2b_param_number(call, "limit", 1, INT32_MAX, &limit, err) < 0)
        return ERR_INVALID;
    const char *token = url_param(&call->query, "nextToken");
    if (token && *token) {
        page->after = cursor_decode(collection, token);
        if (!page->after || !key_is_valid(page->after))
            return error_set(err, ERR_INVALID, "`nextToken` is not one of a list of %s",
                             collection);
    }
    page->range = (struct range){page->after, (int)MIN(limit, PAGE_MAX)};
    return 0;
}

void e2b_page_add(struct e2b_page *page, const char *key, json_t *item)
{
    page->more = json_array_size(page->items) == (size_t)page->range.limit;
    if (!page->more) {
        json_array_append(page->items, item);
        text_copy(page->last_key, sizeof(page->last_key), key);
    }
    json_decref(item);
}

int e2b_page_reply(struct e2b_page *page, struct e2b_call *call)
{
    AUTO_FREE char *token = page->more ? cursor_encode(page->collection, page->last_key) : NULL;
    if (token)
        http_add_header(call->exchange, "X-Next-Token", token);
    return e2b_reply(call, take(&page->items));
}

void e2b_page_free(struct e2b_page *page)
{
    free(page->after);
    json_decref(page->items);
}
