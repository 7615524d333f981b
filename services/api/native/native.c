/* From an HTTP request to a handler. Checks run from cheap to dear, and no body is read before its
 * sender is known: route, credential, ids, idempotency key, body. */
#include "native/native.h"

#include "base/text.h"
#include "native/body.h"
#include "native/call.h"
#include "native/gate.h"
#include "native/pattern.h"
#include "native/trail.h"

#include <ctype.h>
#include <string.h>

#define BODY_MAX MIB(2)
#define BODY_ITEMS_MAX 16384
/* Room for POLICY_RULES_MAX rules with ports. */
#define POLICY_BODY_ITEMS_MAX 65536
#define OPEN_BODY_MAX KIB(16)
#define IDEMPOTENCY_KEY_MAX 1024

/* Each listener has its own routes; both say how they are. */
static bool is_on_plane(const char *path, enum plane plane)
{
    return text_equal(path, "/healthz") || text_equal(path, "/readyz") ||
           (text_after(path, "/v1/sessions/") != NULL) == (plane == PLANE_DATA);
}

static int explain_missing_route(struct call *call, const char *method, const char *path,
                                 struct error *err)
{
    struct captures captures;
    for (const struct refusal *refusal = refusals; refusal->path; refusal++)
        if (text_equal(refusal->method ?: method, method) &&
            pattern_match(refusal->path, path, &captures))
            return error_reason(err, refusal->is_not_found ? ERR_NOT_FOUND : ERR_INVALID,
                                REASON_NOT_SUPPORTED, "%s %.200s: Spaceport does not support %s",
                                method, path, refusal->feature);

    const char *action = strchr(strrchr(path, '/'), ':');
    AUTO_FREE char *base = xstrndup(path, action ? (size_t)(action - path) : 0);
    AUTO_BUF struct buf allowed = {0};
    bool has_base = false;
    for (const struct route *route = routes; route->path; route++) {
        has_base |= pattern_match(route->path, base, &captures);
        if (pattern_match(route->path, path, &captures))
            buf_printf(&allowed, "%s%s", allowed.length > 0 ? ", " : "", route->method);
    }
    if (allowed.length > 0) {
        http_add_header(call->exchange, "Allow", allowed.data);
        return error_reason(err, ERR_INVALID, REASON_STATUS(405), "this path takes %s, not %s",
                            allowed.data, method);
    }
    if (has_base)
        return error_set(err, ERR_INVALID, "unknown action `%.64s`", action);
    return error_set(err, ERR_NOT_FOUND, "no such route: %s %.200s", method, path);
}

static int find_route(struct call *call, struct captures *captures, struct error *err)
{
    const char *method = http_method(call->exchange), *path = http_path(call->exchange);
    if (text_equal(method, "HEAD"))
        method = "GET";
    if (text_after(path, "/api/v1/"))
        path += strlen("/api");
    if (!is_on_plane(path, call->listener->plane))
        return error_set(err, ERR_NOT_FOUND, "no such route here: this is the %s",
                         call->listener->plane == PLANE_DATA
                             ? "data plane, which serves only /v1/sessions"
                             : "management API, and /v1/sessions is on the data plane");

    for (const struct route *route = routes; route->path; route++) {
        if ((text_equal(route->method, method) || text_equal(route->method, METHOD_ANY)) &&
            pattern_match(route->path, path, captures)) {
            call->route = route;
            call->rest = captures->rest;
            return 0;
        }
    }
    return explain_missing_route(call, method, path, err);
}

static bool is_port(const char *text)
{
    uint64_t port;
    return *text != '0' && text_to_u64(text, UINT16_MAX, &port);
}

static int take_id(struct call *call, const struct capture *capture, struct error *err)
{
    /* A name may have several rows. One that has none stands for a bare UUID. */
    const struct {
        const char *name, *prefix;
        bool (*is_valid)(const char *text);
        char *out;
    } kinds[] = {
        {"{sandbox_id}", SANDBOX_PREFIX, uuid_is_valid, call->sandbox_id},
        {"{operation_id}", OPERATION_PREFIX, uuid_is_valid, call->id},
        {"{snapshot_id}", SNAPSHOT_PREFIX, uuid_is_valid, call->id},
        {"{session_id}", "proc_", uuid_is_valid, call->id},
        {"{session_id}", "term_", uuid_is_valid, call->id},
        {"{session_id}", "watch_", uuid_is_valid, call->id},
        {"{session_id}", "port_", uuid_is_valid, call->id},
        {"{session_id}", "proto_", uuid_is_valid, call->id},
        {"{process_id}", "", process_id_is_valid, call->id},
        {"{template_name}", "", template_name_is_valid, call->id},
        {"{tag}", "", template_tag_is_valid, call->part},
        {"{digest}", "", template_digest_is_valid, call->part},
        {"{job_id}", "", uuid_is_valid, call->part},
        {"{preview_id}", "pv_", uuid_is_valid, call->id},
        {"{sha256}", "", digest_is_valid, call->id},
        {"{port}", "", is_port, call->id},
        {"{org_id}", "", uuid_is_valid, call->path_org_id},
        {"{project_id}", "", uuid_is_valid, call->project_id},
        {"{", "", uuid_is_valid, call->id},
    };
    AUTO_FREE char *text = xstrndup(capture->value, capture->length);
    const char *name = NULL;
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        if (name ? !text_equal(name, kinds[i].name) : !text_after(capture->name, kinds[i].name))
            continue;
        name = kinds[i].name;
        const char *bare = text_after(text, kinds[i].prefix);
        if (bare && kinds[i].is_valid(bare) && text_copy(kinds[i].out, SEGMENT_SIZE, bare)) {
            if (kinds[i].out == call->id)
                call->id_prefix = kinds[i].prefix;
            return 0;
        }
    }
    return error_set(err, ERR_INVALID, "the path's %.*s} is malformed",
                     (int)strcspn(capture->name, "}"), capture->name);
}

static int check_idempotency_key(const struct call *call, struct error *err)
{
    const char *key = http_header(call->exchange, "idempotency-key");
    if (call->route->takes_key && !id_or_null(key))
        return 0;
    if (!key)
        return error_set(err, ERR_INVALID,
                         "this route needs an Idempotency-Key header: any unique text will do");
    bool is_valid = *key && strlen(key) <= IDEMPOTENCY_KEY_MAX;
    for (const char *c = key; *c; c++)
        is_valid &= isascii((unsigned char)*c) != 0; /* HTTP has refused the controls */
    if (!is_valid)
        return error_set(err, ERR_INVALID,
                         "Idempotency-Key must be 1 to %d bytes of printable ASCII",
                         IDEMPOTENCY_KEY_MAX);
    return 0;
}

static bool is_json_type(const char *type)
{
    size_t length = strlen("application/json");
    if (!type || strncasecmp(type, "application/json", length) != 0)
        return false;
    type += length + strspn(type + length, " \t");
    return *type == '\0' || *type == ';';
}

static int check_json_type(const struct call *call, struct error *err)
{
    if (is_json_type(http_header(call->exchange, "content-type")))
        return 0;
    return error_reason(err, ERR_INVALID, REASON_STATUS(415),
                        "Content-Type must be application/json");
}

static int read_body(struct call *call, struct error *err)
{
    enum body_rule rule = call->route->body;
    if (rule == BODY_REQUIRED && check_json_type(call, err) < 0)
        return ERR_INVALID;
    AUTO_BUF struct buf text = {0};
    size_t max_bytes = call->route->access == ACCESS_OPEN ? OPEN_BODY_MAX : call->route->body_max_bytes ?: BODY_MAX;
    int r = request_read_body(call->exchange, max_bytes, &text, err);
    if (r < 0)
        return r;

    const char *start = text_after(buf_text(&text), "\xef\xbb\xbf") ?: buf_text(&text);
    start += strspn(start, " \t\r\n");
    if ((rule == BODY_OPTIONAL && text.length == 0) || (rule == BODY_ADDED && *start != '{')) {
        call->body = json_object();
        return 0;
    }
    if (rule == BODY_OPTIONAL && check_json_type(call, err) < 0)
        return ERR_INVALID;
    size_t max_items = call->route->takes_rules ? POLICY_BODY_ITEMS_MAX : BODY_ITEMS_MAX;
    return json_parse_at_most(buf_text(&text), text.length, max_items, &call->body, err);
}

static int serve(struct call *call, struct error *err)
{
    struct captures captures = {0};
    int r = find_route(call, &captures, err);
    if (r < 0)
        return r;
    r = gate_authenticate(call, err);
    for (size_t i = 0; r == 0 && i < captures.count; i++)
        r = take_id(call, &captures.items[i], err);
    if (r == 0)
        r = gate_authorize(call, err);
    if (r == 0 && (call->route->needs_key || call->route->takes_key))
        r = check_idempotency_key(call, err);
    if (r == 0 && call->route->request)
        r = read_body(call, err);
    if (r == 0)
        r = trail_begin(call, err);
    return r < 0 ? r : call->route->handle(call, err);
}

static struct call begin(struct http_exchange *exchange, const struct listener *listener)
{
    struct call call = {.exchange = exchange, .listener = listener, .start_us = clock_us()};
    request_choose_id(exchange, call.request_id);
    return call;
}

static void finish(struct call *call)
{
    request_count(call->exchange, call->route ? call->route->name : "none", call->request_id,
                  call->sandbox_id, call->start_us);
    json_decref(call->body);
}

void native_handle(struct http_exchange *exchange, void *arg)
{
    struct call call = begin(exchange, arg);
    struct error err;
    if (serve(&call, &err) < 0)
        call_fail(&call, &err);
    else
        trail_end(&call, NULL);
    finish(&call);
}

void native_refuse(struct http_exchange *exchange, int status, const char *message, void *arg)
{
    struct call call = begin(exchange, arg);
    struct error err;
    error_fill(&err, ERR_INVALID, "", "%s", message);
    text_format(err.reason, sizeof(err.reason), "status=%d", status);
    call_fail(&call, &err);
    finish(&call);
}
