/* Chooses how a flow is served, from what allows it and from what the guest says first.
 *
 *            under a name rule                      under an address rule, or default allow
 *     TLS    terminated, or passed on by its SNI    passed on, unless its SNI is denied
 *     HTTP   each request checked and rewritten     passed on, unless its first Host is denied
 *     other  passed on, if the rule lists the port  passed on
 *
 * A flow whose own destination is denied is treated as under a name rule: the name that it claims
 * may be allowed, and the gateway then dials that name. Otherwise it is told why not. */
#include "proxy/proxy.h"

#include "base/text.h"
#include "proxy/forward.h"
#include "proxy/http1.h"
#include "proxy/http2.h"
#include "proxy/inject.h"
#include "proxy/leaves.h"
#include "proxy/relay.h"
#include "proxy/sniff.h"
#include "proxy/tls.h"

#include <string.h>

/* How long a guest may be silent before the server is given the chance to speak first; and before
 * a denied flow is closed, for want of a name. */
#define QUIET_MS 100
#define DENIED_QUIET_MS 2000

/* The start of a conversation, which may have been passed on before it was recognized. */
struct opening {
    enum speech speech;
    size_t passed_bytes; /* of the guest's input */
};

int proxy_load(struct error *err)
{
    return tls_load(err);
}

void proxy_start(struct rpc_channel *broker)
{
    wires_start();
    leaves_start(broker);
    injections_start(broker);
}

void proxy_review(void)
{
    injections_review();
}

void proxy_stop(void)
{
    injections_stop();
    leaves_stop();
    wires_stop();
    tls_unload();
}

/* Whether any name may be reached at the flow's destination. */
static bool is_open(const struct session *session)
{
    return session->verdict.allowed && session->verdict.grant != GRANT_NAME && !session->guest.tls;
}

static bool may_be_opaque(const struct session *session)
{
    return session->verdict.opaque && !session->doom.status;
}

static void report_opaque(struct session *session)
{
    if (!session->reported)
        session_report_allowed(session, NULL, NULL, &session->verdict);
}

static int dial_destination(struct session *session)
{
    struct refusal refusal;
    if (session->origin.fd >= 0 || session_dial(session, NULL, &refusal) == 0)
        return 0;
    session_report_refused(session, NULL, NULL, &refusal);
    session->doom = refusal;
    return ERR_FORBIDDEN;
}

/* Passes bytes on while they are too few to tell, since the guest may be waiting for the server.
 * They are kept: if they turn out to be TLS or HTTP, that starts over on another connection. */
static int converse_on_trial(struct session *session, struct opening *opening)
{
    struct wire *guest = &session->guest, *origin = &session->origin;
    wire_send(origin, buf_text(&guest->in) + opening->passed_bytes,
              guest->in.length - opening->passed_bytes);
    opening->passed_bytes = guest->in.length;
    if (relay_step(origin, guest) > 0 || opening->passed_bytes > 0)
        report_opaque(session);
    return origin->ended ? ERR_CLOSED : 0;
}

/* Leaves the speech unsure if the guest has ended, or has been silent for too long. */
static int listen_to_guest(struct session *session, struct opening *opening)
{
    struct wire *guest = &session->guest;
    uint16_t port = session->flow->port;
    int64_t deadline = session_handshake_deadline();
    if (may_be_opaque(session))
        deadline = deadline_in(QUIET_MS);
    else if (!session->verdict.allowed && port != 80 && port != 443)
        deadline = MIN(deadline, deadline_in(DENIED_QUIET_MS));

    for (bool on_trial = false;;) {
        wire_fill(guest);
        opening->speech = sniff(guest->in.data, guest->in.length);
        if (opening->speech != SPEECH_UNSURE || guest->ended ||
            (on_trial && converse_on_trial(session, opening) < 0))
            return 0;
        int result = session_wait(session, deadline);
        if (result == 0)
            continue;
        if (result != ERR_TIMEOUT)
            return result;
        if (!may_be_opaque(session))
            return 0;
        if (dial_destination(session) < 0) {
            deadline = deadline_in(DENIED_QUIET_MS); /* for a chance to explain */
            continue;
        }
        on_trial = true;
        deadline = NO_DEADLINE;
    }
}

static void pass_on(struct session *session, const struct opening *opening)
{
    buf_consume(&session->guest.in, opening->passed_bytes);
    relay_serve(session);
}

static void serve_other(struct session *session, struct opening *opening)
{
    struct wire *guest = &session->guest;
    bool is_silent = guest->in.length == 0;
    if (may_be_opaque(session) && dial_destination(session) == 0) {
        report_opaque(session);
        /* A guest that goes on after the origin's end must not finish an unchecked request. */
        if (opening->speech != SPEECH_UNSURE || guest->ended || is_open(session))
            pass_on(session, opening);
        return;
    }

    struct refusal refusal;
    if (!session->verdict.allowed)
        refuse_by_rule(&refusal, session, NULL, &session->verdict);
    else if (opening->speech == SPEECH_UNSURE && !guest->ended)
        refuse(&refusal, 408, "handshake_timeout", "the guest began neither HTTP nor TLS in time");
    else if (is_silent && !session->doom.status)
        return;
    else
        refuse(&refusal, 400, "unknown_protocol",
               "this is neither HTTP nor TLS, which a name rule carries only on the ports that it "
               "lists, 80 and 443 aside");
    if (!session->doom.status)
        session_report_refused(session, NULL, NULL, &refusal);
    if (!is_silent && session->flow->port == 80 && !session->doom.status)
        http1_refuse(session, &refusal, false);
    else
        session->aborted = true;
}

/* For a flow that is open: a claimed name can only be denied. */
static int admit_open(struct session *session, const char *name, const struct request_line *line,
                      struct refusal *refusal)
{
    struct verdict verdict = session->verdict;
    if (name)
        flow_check(session->flow, name, &verdict);
    if (!verdict.allowed) {
        refuse_by_rule(refusal, session, name, &verdict);
        session_report_refused(session, name, line, refusal);
        return ERR_FORBIDDEN;
    }
    if (session->doom.status || dial_destination(session) < 0) {
        *refusal = session->doom;
        return ERR_FORBIDDEN;
    }
    session_report_allowed(session, NULL, line, &session->verdict);
    return 0;
}

static void serve_open_http(struct session *session, const struct opening *opening)
{
    struct wire *guest = &session->guest;
    struct http_parser *parser = http_parser_new();
    int64_t deadline = session_handshake_deadline();
    struct error err;
    ssize_t length;
    do {
        wire_fill(guest);
        length = http_parse_head(parser, guest->in.data, guest->in.length, &err);
    } while (length == 0 && !guest->ended && session_wait(session, deadline) == 0);

    const struct http_head *head = http_parser_head(parser);
    struct target target = {0};
    bool is_read = length > 0 && forward_split_target(head, &target, &err) == 0;
    const char *host = is_read ? target.authority ?: http_head_get(head, "host") : NULL;
    struct authority claim = {0};
    bool has_name =
        host && authority_parse(host, strlen(host), &claim, &err) == 0 && !claim.is_address;
    free(target.authority);

    session->protocol = "http";
    struct request_line line = {head->method, target.path};
    struct refusal refusal;
    int result = session->aborted ? ERR_CANCELED
                                  : admit_open(session, has_name ? claim.host : NULL,
                                               is_read ? &line : NULL, &refusal);
    if (result == ERR_FORBIDDEN)
        http1_refuse(session, &refusal, is_read && text_equal(head->method, "HEAD"));
    http_parser_free(parser);
    if (result == 0)
        pass_on(session, opening);
}

/* Serves what is not TLS, or is no longer. */
static void serve_plain(struct session *session, struct opening *opening)
{
    if (opening->speech == SPEECH_HTTP1 && is_open(session))
        serve_open_http(session, opening);
    else if (opening->speech == SPEECH_HTTP1)
        http1_serve(session);
    else if (opening->speech == SPEECH_HTTP2 && !is_open(session))
        http2_serve(session);
    else
        serve_other(session, opening);
}

static int read_hello(struct session *session, struct hello *hello, struct refusal *refusal)
{
    struct wire *guest = &session->guest;
    int64_t deadline = session_handshake_deadline();
    do {
        wire_fill(guest);
        struct error err;
        int result = hello_parse(guest->in.data, guest->in.length, hello, &err);
        if (result != 0)
            return result < 0 ? refuse(refusal, 400, err.reason, "%s", err.message) : 0;
        if (guest->ended)
            return refuse(refusal, 400, "malformed_hello", "the TLS hello is cut short");
    } while (session_wait(session, deadline) == 0);
    return refuse(refusal, 408, "handshake_timeout", "the TLS hello took too long");
}

static void intercept(struct session *session, const struct hello *hello)
{
    struct refusal refusal;
    if (!session->doom.status && (session_dial(session, hello->name, &session->doom) < 0 ||
                                  tls_connect(session, hello, &session->doom) < 0))
        session_report_refused(session, hello->name, NULL, &session->doom);
    if (session->aborted)
        return;
    /* A sandbox that is over a limit gets no certificate just to be told so. */
    if (session->doom.status == 503) {
        tls_refuse(session, &session->doom);
        return;
    }
    text_copy(session->name, sizeof(session->name), hello->name);
    if (tls_accept(session, hello, &refusal) < 0) {
        if (!session->doom.status || refusal.status == 503)
            session_report_refused(session, hello->name, NULL, &refusal);
        tls_refuse(session, &refusal);
        return;
    }

    struct opening opening = {0};
    if (tls_speaks(&session->guest, "h2")) {
        http2_serve(session);
    } else if (tls_speaks(&session->guest, "http/1.1") || session->flow->port == 443) {
        http1_serve(session);
    } else if (listen_to_guest(session, &opening) == 0) {
        /* Only a request's own check would see what is hidden in a second layer. */
        if (opening.speech == SPEECH_TLS)
            opening.speech = SPEECH_HTTP1;
        /* What was passed on cannot be taken back, and the origin's handshake is spent. */
        if (session->reported && !session->doom.status && opening.speech != SPEECH_OTHER &&
            opening.speech != SPEECH_UNSURE) {
            refuse(&refusal, 400, "malformed_request", "HTTP began as another protocol");
            session_report_refused(session, NULL, NULL, &refusal);
            session->aborted = true;
            return;
        }
        serve_plain(session, &opening);
    }
}

/* Returns 0 once the flow has been served. Otherwise *refusal is yet to be reported. */
static int serve_named_tls(struct session *session, const struct hello *hello,
                           struct refusal *refusal)
{
    if (!hello->name[0])
        return refuse_nameless(refusal, session);
    struct verdict *verdict = &session->verdict;
    flow_check(session->flow, hello->name, verdict);
    if (!verdict->allowed) {
        refuse_by_rule(refusal, session, hello->name, verdict);
        /* A 403 needs a certificate, and a guest must not have one made for any name it likes. */
        if (!verdict->intercept || !text_equal(hello->name, session->flow->name))
            return ERR_FORBIDDEN;
        session_report_refused(session, hello->name, NULL, refusal);
        session->doom = *refusal;
    }
    if (verdict->intercept) {
        intercept(session, hello);
        /* Requests have their own events, but a connection that had none did reach the origin. */
        if (!session->reported)
            session_report_allowed(session, hello->name, NULL, verdict);
        return 0;
    }
    if (verdict->by_path) {
        refuse(refusal, 403, "path_unreadable",
               "%s is allowed only by path, but its TLS is exempt or interception is off",
               hello->name);
        text_copy(refusal->rule, sizeof(refusal->rule), verdict->rule);
        return ERR_FORBIDDEN;
    }
    if (hello->has_ech && verdict->grant == GRANT_NAME)
        return refuse(refusal, 403, "encrypted_hello",
                      "the TLS hello may hide another name than %s, so it is not passed through",
                      hello->name);
    if (session_dial(session, hello->name, refusal) < 0)
        return ERR_FORBIDDEN;
    session_report_allowed(session, hello->name, NULL, verdict);
    relay_serve(session);
    return 0;
}

static void serve_tls(struct session *session, const struct opening *opening)
{
    session->protocol = "tls";
    struct hello hello = {0};
    struct refusal refusal;
    int result = read_hello(session, &hello, &refusal);
    if (session->aborted)
        return;
    const char *name = hello.name[0] ? hello.name : NULL;
    bool wants_interception = name && session->verdict.intercept;
    if (is_open(session) && !wants_interception) {
        if (admit_open(session, name, NULL, &refusal) == 0)
            pass_on(session, opening);
        else
            tls_refuse(session, &refusal);
    } else if (result < 0 || serve_named_tls(session, &hello, &refusal) < 0) {
        session_report_refused(session, name, NULL, &refusal);
        tls_refuse(session, &refusal);
    }
}

void proxy_serve(struct flow *flow)
{
    struct session session;
    session_open(&session, flow);
    struct opening opening = {0};
    if (listen_to_guest(&session, &opening) == 0) {
        if (opening.speech == SPEECH_TLS)
            serve_tls(&session, &opening);
        else
            serve_plain(&session, &opening);
    }
    session_close(&session);
}
