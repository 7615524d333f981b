/* From an HTTP request to a handler: route, credential, ids, body. A request for any port of a
 * sandbox but envd's is relayed whatever its path. Envd's port decides nothing, since one client
 * names it on calls to the control plane too. */
#include "e2b/e2b.h"

#include "base/log.h"
#include "base/text.h"
#include "e2b/call.h"
#include "e2b/envd/pages.h"

#include <string.h>

#define BODY_MAX MIB(2)
#define BODY_ITEMS_MAX 65536

static const char *raw_path(const struct http_exchange *exchange)
{
    return e2b_path_of(http_request_head(exchange)->target);
}

static bool starts_alike(const char *pattern, const char *path)
{
    size_t length = 1 + strcspn(pattern + 1, "/");
    return strncmp(pattern, path, length) == 0 && strchr("/?", path[length]);
}

bool e2b_owns(const struct http_exchange *exchange)
{
    int port;
    char uuid[UUID_SIZE];
    if (http_header(exchange, "e2b-sandbox-id") ||
        e2b_host_parse(http_header(exchange, "host") ?: "", &port, uuid))
        return true;
    const char *path = raw_path(exchange);
    /* None of this dialect's paths starts so, and most of the native one's do. */
    if (text_after(path, "/v1/"))
        return false;
    for (const struct e2b_route *route = e2b_routes; route->path; route++)
        if (starts_alike(route->path, path))
            return true;
    for (const struct e2b_refusal *refusal = e2b_refusals; refusal->path; refusal++)
        if (starts_alike(refusal->path, path))
            return true;
    return false;
}

/* A page that is served from one port must not reach another through headers, so the host wins. */
static int read_address(struct e2b_call *call, struct error *err)
{
    struct e2b_target *target = &call->target;
    const char *id = http_header(call->exchange, "e2b-sandbox-id");
    const char *port = http_header(call->exchange, "e2b-sandbox-port");
    target->port = E2B_ENVD_PORT;
    target->is_by_host =
        e2b_host_parse(http_header(call->exchange, "host") ?: "", &target->port, call->sandbox_id);
    target->is_named = target->is_by_host || id;
    if (target->is_by_host || !id)
        return 0;

    uint64_t number = E2B_ENVD_PORT;
    if (port && (!text_to_u64(port, UINT16_MAX, &number) || number == 0))
        return error_set(err, ERR_INVALID, "E2b-Sandbox-Port must be a number from 1 to 65535");
    target->port = (int)number;
    /* An id of another form leaves none, and no sandbox is found. */
    e2b_id_parse(id, call->sandbox_id);
    return 0;
}

static int find_route(struct e2b_call *call, struct error *err)
{
    const char *method = http_method(call->exchange), *path = raw_path(call->exchange);
    if (call->target.port != E2B_ENVD_PORT) {
        call->route = &e2b_port_route;
        return 0;
    }
    AUTO_BUF struct buf allowed = {0};
    for (const struct e2b_route *route = e2b_routes; route->path; route++) {
        if (!e2b_path_matches(route->path, path))
            continue;
        if (text_equal(route->method, text_equal(method, "HEAD") ? "GET" : method)) {
            call->route = route;
            AUTO_FREE char *query = xasprintf("/%s", strchrnul(path, '?'));
            return url_parse(query, &call->query, err)
                       ?: e2b_path_capture(route->path, path, call->segments, err);
        }
        buf_printf(&allowed, "%s%s", allowed.length > 0 ? ", " : "", route->method);
    }
    for (const struct e2b_refusal *refusal = e2b_refusals; refusal->path; refusal++)
        if (e2b_path_matches(refusal->path, path))
            return error_set(err, ERR_UNSUPPORTED, "Spaceport does not support %s",
                             refusal->feature);
    if (allowed.length == 0)
        return error_set(err, ERR_NOT_FOUND, "no such route: %s %.200s", method,
                         http_path(call->exchange));
    http_add_header(call->exchange, "Allow", allowed.data);
    return error_reason(err, ERR_INVALID, REASON_STATUS(405), "this path takes %s, not %s",
                        allowed.data, method);
}

/* Clients expect an id that could not be a sandbox's to be not found. */
static int admit_key(struct e2b_call *call, struct error *err)
{
    *call->sandbox_id = '\0';
    int r = e2b_authenticate(call, err);
    if (r < 0 || !strstr(call->route->path, "/{sandboxID}"))
        return r;
    if (!e2b_id_parse(call->segments[0], call->sandbox_id))
        return error_set(err, ERR_NOT_FOUND, "no such sandbox");
    return auth_check_project(&call->principal, RESOURCE_SANDBOX, call->sandbox_id, err);
}

static int read_body(struct e2b_call *call, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    int r = request_read_body(call->exchange, call->route->body_max_bytes ?: BODY_MAX, &text, err);
    if (r < 0)
        return r;
    if (text.length == 0)
        buf_puts(&text, "{}");
    r = json_parse_at_most(text.data, text.length, BODY_ITEMS_MAX, &call->body, err);
    explicit_bzero(text.data, text.length);
    if (r == 0 && !json_is_object(call->body))
        return error_set(err, ERR_INVALID, "the body must be a JSON object");
    return r;
}

static int serve(struct e2b_call *call, struct error *err)
{
    int r = read_address(call, err) ?: find_route(call, err);
    if (r < 0)
        return r;
    const struct e2b_route *route = call->route;
    /* A page should also learn why it is refused. */
    if (route->takes_signature)
        envd_open_to_pages(call);
    if (*call->listener->phase == PHASE_STARTING)
        return error_set(err, ERR_UNAVAILABLE, "the api is starting, or waiting for the database");
    if (route->access == E2B_KEY)
        r = admit_key(call, err);
    else if (route->access == E2B_SANDBOX)
        r = e2b_target_authenticate(call, err) ?: e2b_target_reach(call, route->target_sql, err);
    if (r == 0 && route->request)
        r = read_body(call, err);
    return r < 0 ? r : route->handle(call, err);
}

static void audit_refusal(const struct e2b_call *call, const struct error *failure)
{
    AUTO_FREE char *action = xasprintf("request.%s", call->route->name);
    AUTO_JSON json_t *details =
        json_pack("{s:s, s:s}", "method", call->route->method, "route", call->route->path);
    struct audit_event event = {.action = action,
                                .outcome = "refused",
                                .reason = error_name(failure->code),
                                .sandbox_id = call->sandbox_id,
                                .details = details};
    struct actor actor = e2b_actor(call);
    struct error err;
    if (audit_record(NULL, &actor, &event, &err) < 0)
        log_warn("cannot write to the audit log", LOG_TEXT("request_id", call->request_id),
                 LOG_ERROR(&err));
}

void e2b_handle(struct http_exchange *exchange, void *arg)
{
    int64_t start_us = clock_us();
    struct e2b_call call = {.exchange = exchange, .listener = arg};
    request_choose_id(exchange, call.request_id);
    struct error err;
    if (serve(&call, &err) < 0) {
        if (call.route && err.code == ERR_FORBIDDEN && *call.principal.org_id)
            audit_refusal(&call, &err);
        if (call.route && call.route->fail && !e2b_is_gone(&err))
            call.route->fail(&call, &err);
        else
            e2b_fail(&call, &err);
    }
    request_count(exchange, call.route ? call.route->name : "none", call.request_id,
                  call.sandbox_id, start_us);
    json_decref(call.body);
    url_free(&call.query);
    db_rows_free(&call.target.row);
}
