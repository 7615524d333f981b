/* Exposures, and the sessions that lead to ports. */
#include "native/routes/ports.h"

#include "core/grant.h"
#include "dialect/proxy.h"
#include "native/gate.h"
#include "native/port_body.h"
#include "native/sessions.h"
#include "settings/settings.h"

#include <string.h>

int list_ports(struct call *call, struct error *err)
{
    json_t *exposures = NULL;
    int r = exposure_list(call->org_id, call->sandbox_id, &exposures, err);
    return r < 0 ? r : call_reply(call, json_pack("{s:o}", "exposures", exposures));
}

static int set_exposure(struct call *call, struct exposure_spec *spec, struct error *err)
{
    uint64_t port = 0;
    text_to_u64(call->id, UINT16_MAX, &port);
    spec->port = (int)port;
    struct idempotency idempotency = call_idempotency(
        call, json_pack("[i, s?, s?]", spec->port, spec->protocol, spec->visibility));
    json_t *exposure = NULL;
    int r = exposure_set(call->org_id, call->sandbox_id, spec, &idempotency, &exposure, err);
    return r < 0 ? r : call_reply(call, json_pack("{s:o}", "exposure", exposure));
}

int open_port(struct call *call, struct error *err)
{
    struct exposure_spec spec = {0};
    return body_exposure(call->body, &spec, err) ?: set_exposure(call, &spec, err);
}

int close_port(struct call *call, struct error *err)
{
    return set_exposure(call, &(struct exposure_spec){0}, err);
}

static int create_session(struct call *call, enum session_kind kind, struct error *err)
{
    json_t *target = NULL;
    return body_port_session(call->body, kind, &target, err)
               ?: reply_new_session(call, kind, target, err);
}

int create_port_session(struct call *call, struct error *err)
{
    return create_session(call, SESSION_PORT, err);
}

int create_protocol_session(struct call *call, struct error *err)
{
    return create_session(call, SESSION_PROTOCOL, err);
}

/* Into what leads to the session, and what the server is asked for. */
static int split_target(const struct call *call, struct buf *prefix, struct buf *target,
                        struct error *err)
{
    const char *raw = http_request_head(call->exchange)->target;
    buf_printf(prefix, "%s/v1/sessions/%s%s/proxy", text_after(raw, "/api/") ? "/api" : "",
               session_prefix(call_session_kind(call)), call->id);
    const char *rest = text_after(raw, prefix->data);
    if (!rest || (*rest && *rest != '/' && *rest != '?'))
        return error_set(err, ERR_INVALID, "the target must begin with %s, as it is", prefix->data);
    if (proxy_holds_token(rest))
        return error_set(err, ERR_INVALID, "a token in the URL is refused: send it in a header");
    buf_printf(target, "%s%s", *rest == '/' ? "" : "/", rest);
    return 0;
}

int proxy_session(struct call *call, struct error *err)
{
    AUTO_BUF struct buf prefix = {0}, target = {0};
    AUTO_GRANT struct grant grant = {0};
    AUTO_FREE char *offered =
        proxy_offered_token(http_header(call->exchange, "sec-websocket-protocol") ?: "");
    if (gate_take_attach_token(call, offered ?: call->token, err) < 0 ||
        split_target(call, &prefix, &target, err) < 0 ||
        grant_open(call->id, call->token, &grant, err) < 0)
        return error_failure(err->code);
    text_copy(call->sandbox_id, sizeof(call->sandbox_id), grant.sandbox_id);
    if (grant.kind != call_session_kind(call))
        return error_set(err, ERR_NOT_FOUND, "no such session");
    if (grant.kind != SESSION_PORT && grant.kind != SESSION_PROTOCOL)
        return error_set(err, ERR_INVALID, "a session of kind `%s` leads to no port",
                         session_kind_name(grant.kind));

    struct proxy_terms terms = {
        .target = target.data,
        .scheme =
            http_is_secure(call->exchange) || text_after(settings.public_data_plane_url, "https:")
                ? "https"
                : "http",
        .host = http_header(call->exchange, "host") ?: "localhost",
        .prefix = prefix.data,
        .peer = http_peer(call->exchange),
        .host_header = json_get_text(grant.target, "host_header"),
        .is_cdp = grant.kind == SESSION_PROTOCOL,
    };
    if (!proxy_host_is_valid(terms.host))
        return error_set(err, ERR_INVALID, "the Host header is malformed");
    AUTO_TUNNEL struct tunnel *tunnel = NULL;
    return tunnel_open_session(&grant, false, &tunnel, err)
               ?: proxy_exchange(call->exchange, tunnel, &terms, err);
}
