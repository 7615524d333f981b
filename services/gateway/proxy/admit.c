#include "proxy/admit.h"

#include "base/text.h"

#include <string.h>

int refuse_tunnel(struct refusal *refusal)
{
    return refuse(refusal, 403, "tunnel_denied",
                  "CONNECT could reach any host, so it needs a rule for the proxy's address");
}

/* Sets *claim as soon as it is known, for the event. */
static int read_claim(const struct session *session, const struct request *request,
                      struct authority *claim, struct refusal *refusal)
{
    const char *texts[] = {request->authority, request->host};
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        struct authority parsed;
        struct error err;
        if (!texts[i])
            continue;
        if (authority_parse(texts[i], strlen(texts[i]), &parsed, &err) < 0)
            return refuse(refusal, 400, "bad_name", "the request's host: %s", err.message);
        if (claim->host[0] && !text_equal(claim->host, parsed.host))
            return refuse(refusal, 403, "host_mismatch", "the request names both %s and %s",
                          claim->host, parsed.host);
        *claim = parsed;
        if (parsed.port && parsed.port != session->flow->port)
            return refuse(refusal, 403, "host_mismatch",
                          "the request names port %u on a connection to port %u", parsed.port,
                          session->flow->port);
    }
    return 0;
}

static int decide_path(struct session *session, const char *name, const char *given,
                       struct buf *target, struct verdict *verdict, struct refusal *refusal)
{
    size_t length = strcspn(given, "?");
    struct error err;
    if (path_normalize(given, length, target, &err) < 0)
        return refuse(refusal, 400, "ambiguous_path", "%s is allowed only by path, and %s", name,
                      err.message);
    flow_check_path(session->flow, name, target->data, verdict);
    if (!verdict->allowed) {
        refuse(refusal, 403, verdict->reason, "no path_prefix for %s port %u covers %.256s", name,
               session->flow->port, target->data);
        text_copy(refusal->rule, sizeof(refusal->rule), verdict->rule);
        return ERR_FORBIDDEN;
    }
    buf_puts(target, given + length);
    return 0;
}

static int decide(struct session *session, const struct request *request, struct authority *claim,
                  struct buf *target, struct verdict *verdict, struct refusal *refusal)
{
    if (read_claim(session, request, claim, refusal) < 0)
        return ERR_FORBIDDEN;
    if (text_equal(request->line.method, "CONNECT"))
        return refuse_tunnel(refusal);
    if (!claim->host[0] || claim->is_address) {
        claim->host[0] = '\0';
        return refuse_nameless(refusal, session);
    }
    if (session->name[0] && !text_equal(claim->host, session->name))
        return refuse(refusal, 403, "host_mismatch", "the request names %s on a connection to %s",
                      claim->host, session->name);

    flow_check(session->flow, claim->host, verdict);
    if (!verdict->allowed)
        return refuse_by_rule(refusal, session, claim->host, verdict);
    if (verdict->by_path &&
        decide_path(session, claim->host, request->line.path, target, verdict, refusal) < 0)
        return ERR_FORBIDDEN;
    if (session->name[0])
        return 0;
    if (session_dial(session, claim->host, refusal) < 0)
        return ERR_FORBIDDEN;
    text_copy(session->name, sizeof(session->name), claim->host);
    return 0;
}

int admit_request(struct session *session, const struct request *request,
                  char ret[AUTHORITY_TEXT_SIZE], struct buf *target, struct injection **injection,
                  struct refusal *refusal)
{
    if (session->doom.status) {
        *refusal = session->doom;
        return ERR_FORBIDDEN;
    }
    struct authority claim = {0};
    struct verdict verdict = {0};
    if (decide(session, request, &claim, target, &verdict, refusal) < 0 ||
        injection_begin(session, request, target->data ?: request->line.path, injection, refusal) <
            0) {
        session_report_refused(session, claim.host[0] ? claim.host : NULL, &request->line, refusal);
        return ERR_FORBIDDEN;
    }
    struct request_line sent = {request->line.method, target->data ?: request->line.path};
    session_report_allowed(session, claim.host, &sent, &verdict);
    authority_format(&claim, ret);
    return 0;
}
