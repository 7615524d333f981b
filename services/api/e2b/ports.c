/* Requests for a server in a sandbox. Whoever knows the sandbox's id may make them, unless its
 * ports are private, as those of a sandbox that was made natively are. Nothing wakes before that is
 * checked.
 */
#include "base/text.h"
#include "core/exposure.h"
#include "crypto/base64.h"
#include "dialect/proxy.h"
#include "e2b/call.h"
#include "e2b/environment.h"
#include "e2b/network.h"
#include "e2b/network_options.h"

#include <string.h>

#define INTERPRETER_PORT 49999
#define ENVIRONMENT_HEADER "Spaceport-Environment"
#define TRAFFIC_HEADER "E2B-Traffic-Access-Token"

#define PORT_COLUMNS                                                                            \
    ", s.ingress, EXISTS (SELECT FROM port_exposures WHERE sandbox_id = s.id AND NOT is_open) " \
    "  AS has_closed_ports"
#define CELL_COLUMNS PORT_COLUMNS E2B_ENVIRONMENT_COLUMNS

static bool has_token(const struct e2b_call *call, const char *purpose, const char *header)
{
    return token_is_for(purpose, http_header(call->exchange, header), call->sandbox_id);
}

/* Most clients send no access token to list, make, restart or remove a context. They do send the
 * routing headers or JSON's media type, and no page of another origin can send either. */
static bool manages_contexts(const struct e2b_call *call, const char *path)
{
    const char *method = http_method(call->exchange);
    bool is_post = text_equal(method, "POST");
    size_t length = strcspn(path, "?");
    bool is_json =
        text_equal(http_header(call->exchange, "content-type") ?: "", "application/json");
    if (!(is_json || http_header(call->exchange, "e2b-sandbox-id")) ||
        strspn(path, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "/-_") != length)
        return false;
    return (e2b_path_matches("/contexts", path) && (is_post || text_equal(method, "GET"))) ||
           (e2b_path_matches("/contexts/{id}", path) && text_equal(method, "DELETE")) ||
           (e2b_path_matches("/contexts/{id}/restart", path) && is_post);
}

static int admit(const struct e2b_call *call, const json_t *ingress, const char *path,
                 struct error *err)
{
    if (call->target.port == INTERPRETER_PORT) {
        if (has_token(call, TOKEN_ACCESS, "x-access-token"))
            return 0;
        if (!manages_contexts(call, path))
            return error_set(err, ERR_UNAUTHORIZED,
                             "port %d runs code: send the sandbox's access token as X-Access-Token",
                             INTERPRETER_PORT);
    }
    if (e2b_ingress_is_public(ingress) || has_token(call, TOKEN_TRAFFIC, TRAFFIC_HEADER))
        return 0;
    return error_set(
        err, ERR_FORBIDDEN,
        "the sandbox's ports are private: send its traffic access token as " TRAFFIC_HEADER);
}

static bool holds_sandbox_token(const char *text)
{
    while (*(text += strcspn(text, TEXT_HEX))) {
        size_t length = strspn(text, TEXT_HEX);
        char token[TOKEN_SIZE], id[UUID_SIZE];
        text_copy(token, sizeof(token), text);
        if (length == TOKEN_SIZE - 1 &&
            (token_read(TOKEN_ACCESS, token, id) || token_read(TOKEN_TRAFFIC, token, id)))
            return true;
        text += length;
    }
    return false;
}

/* An application's own X-Access-Token or X-API-Key passes. */
static bool is_ours(const struct http_field *field)
{
    return strncasecmp(field->name, "e2b-", 4) == 0 ||
           strcasecmp(field->name, ENVIRONMENT_HEADER) == 0 || holds_sandbox_token(field->value);
}

/* A client of the API's own address may send its key with everything, and a bare key has no mark.
 */
static bool is_ours_at_api(const struct http_field *field)
{
    bool may_be_key =
        strcasecmp(field->name, "x-api-key") == 0 || strcasecmp(field->name, "authorization") == 0;
    const char *last_word = strrchr(field->value, ' ');
    return is_ours(field) ||
           (may_be_key && digest_is_valid(last_word ? last_word + 1 : field->value));
}

static int connect_port(struct e2b_call *call, const json_t *ingress, struct tunnel **ret,
                        struct error *err)
{
    int port = call->target.port;
    if (db_bool(call->target.row, 0, "has_closed_ports")) {
        int r = core_query("SELECT WHERE port_is_closed($1, $2)",
                           DB_ARGS(call->sandbox_id, DB_INT(port)), NULL, err);
        if (r != 0)
            return r < 0 ? r : exposure_closed(err, port);
    }
    if (!call->target.is_running && e2b_target_reach(call, NULL, err) < 0)
        return error_failure(err->code);
    struct tunnel_grant grant = {
        .org_id = call->org_id,
        .sandbox_id = call->sandbox_id,
        .port = port,
        .skips_loopback = port != INTERPRETER_PORT && ingress_skips_loopback(ingress),
        .has_tls = ingress_has_tls(ingress, port),
    };
    int r = tunnel_open(&grant, ret, err);
    if (r < 0 && text_equal(err->reason, REASON_PORT_UNREACHABLE))
        return error_reason(err, ERR_PROTOCOL, REASON_STATUS(502),
                            "The sandbox is running but port is not open");
    return r;
}

/* The interpreter's kernels are older than the sandbox, so each cell brings its variables along. */
static void encode_environment(const struct e2b_call *call, struct buf *out)
{
    AUTO_JSON json_t *env = e2b_environment(call);
    AUTO_FREE char *text = json_format(env);
    base64_encode(out, text, strlen(text));
}

static int relay(struct e2b_call *call, struct error *err)
{
    struct http_exchange *exchange = call->exchange;
    const char *path = e2b_path_of(http_request_head(exchange)->target);
    if (*path != '/')
        return error_set(err, ERR_INVALID, "the request's target must be a path");
    int port = call->target.port;
    bool is_cell = port == INTERPRETER_PORT && e2b_path_matches("/execute", path);
    if (e2b_target_find(call, is_cell ? E2B_TARGET_SQL(CELL_COLUMNS) : E2B_TARGET_SQL(PORT_COLUMNS),
                        err) < 0)
        return error_failure(err->code);
    AUTO_BUF struct buf environment = {0};
    if (is_cell)
        encode_environment(call, &environment);
    AUTO_JSON json_t *ingress =
        json_loads(db_text(call->target.row, 0, "ingress") ?: "{}", 0, NULL);
    AUTO_TUNNEL struct tunnel *tunnel = NULL;
    if (admit(call, ingress, path, err) < 0 || connect_port(call, ingress, &tunnel, err) < 0)
        return error_failure(err->code);

    /* By headers, the reply comes from the API's origin. No cache may keep it for that, and no
     * browser may run it there. */
    if (!call->target.is_by_host) {
        http_add_header(exchange, "Content-Security-Policy", "sandbox");
        http_add_header(exchange, "Vary", "E2b-Sandbox-Id, E2b-Sandbox-Port");
    }
    AUTO_FREE char *masked = ingress_host(ingress, port);
    struct proxy_terms terms = {
        .target = path,
        .scheme = request_scheme(exchange),
        .host = http_header(exchange, "host") ?: "localhost",
        .prefix = "",
        .peer = http_peer(exchange),
        .host_header = masked,
        .tells_host = true,
        .has_tls = ingress_has_tls(ingress, port),
        .is_private = port == INTERPRETER_PORT || !e2b_ingress_is_public(ingress),
        .is_withheld = call->target.is_by_host ? is_ours : is_ours_at_api,
        .added = {ENVIRONMENT_HEADER, environment.data},
    };
    return proxy_exchange(exchange, tunnel, &terms, err);
}

const struct e2b_route e2b_port_route = {
    .method = "*", .path = "/*", .name = "e2b_port", .handle = relay, .access = E2B_SELF};
