/* One request at a time: the next is not looked at until this one's reply has ended, so nothing
 * rides on the decision about another. A request's body and its reply stream at the same time.
 *
 * The guest's connection and the origin's live and end together. No request is ever repeated here:
 * a client that loses the race with an origin's idle timeout sees just what it would without us. */
#include "proxy/http1.h"

#include "base/text.h"
#include "proxy/admit.h"
#include "proxy/forward.h"
#include "proxy/relay.h"
#include "proxy/reply.h"

#include <string.h>

struct exchange {
    struct session *session;
    struct http_parser *parser;
    struct request_line line;
    struct reply reply;
    struct injection *injection; /* or NULL */
    bool is_first, is_head;
    bool sent;  /* the whole request has been queued */
    bool heard; /* the origin has said something */
};

void http1_refuse(struct session *session, const struct refusal *refusal, bool is_head)
{
    AUTO_BUF struct buf body = {0}, out = {0};
    refusal_explain(refusal, &body);
    buf_printf(&out,
               "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\n"
               "Content-Length: %zu\r\nConnection: close\r\n",
               refusal->status, hop_status_phrase(refusal->status), body.length);
    hop_add_field(&out, "X-Space-Egress-Reason", refusal->reason);
    if (refusal->rule[0])
        hop_add_field(&out, "X-Space-Egress-Rule", refusal->rule);
    if (refusal->retry_after_s)
        buf_printf(&out, "Retry-After: %u\r\n", refusal->retry_after_s);
    buf_puts(&out, "\r\n");
    if (!is_head)
        buf_append(&out, body.data, body.length);
    wire_send(&session->guest, out.data, out.length);
}

/* Reports a refusal, and tells the guest if it is not too late for that. */
static int give_up(struct exchange *exchange, const struct refusal *refusal)
{
    struct session *session = exchange->session;
    session_report_refused(session, NULL, exchange->line.method ? &exchange->line : NULL, refusal);
    if (!exchange->reply.started)
        http1_refuse(session, refusal, exchange->is_head);
    else if (!exchange->reply.done)
        session->aborted = true;
    return ERR_CLOSED;
}

static int give_up_on_request(struct exchange *exchange, const struct error *err)
{
    struct refusal refusal;
    refuse(&refusal, err->code == ERR_TOO_LARGE ? 431 : 400, "malformed_request", "%s",
           err->message);
    return give_up(exchange, &refusal);
}

static int give_up_on_origin(struct exchange *exchange, const char *why)
{
    struct refusal refusal;
    refuse(&refusal, 502, "origin_failed", "%s", why);
    refusal.by_origin = true;
    if (exchange->reply.is_encoded)
        refuse_encoded_reply(&refusal);
    return give_up(exchange, &refusal);
}

/* Between requests, anything from the origin means that it is leaving. */
static bool origin_has_left(struct session *session)
{
    if (!session->name[0] || session->doom.status)
        return false;
    wire_fill(&session->origin);
    return session->origin.ended || session->origin.in.length > 0;
}

static int read_head(struct exchange *exchange)
{
    struct session *session = exchange->session;
    struct wire *guest = &session->guest;
    int64_t deadline = session->doom.status ? session_handshake_deadline() : NO_DEADLINE;
    struct refusal refusal;
    int result = 0;
    for (; result == 0; result = session_wait(session, deadline)) {
        if (!exchange->is_first && origin_has_left(session))
            return ERR_CLOSED;
        if (wire_is_full(guest))
            continue;
        wire_fill(guest);
        struct error err;
        ssize_t length = http_parse_head(exchange->parser, guest->in.data, guest->in.length, &err);
        if (length > 0) {
            buf_consume(&guest->in, (size_t)length);
            return 0;
        }
        if (length < 0 && text_after(guest->in.data, "CONNECT ")) {
            refuse_tunnel(&refusal);
            return give_up(exchange, &refusal);
        }
        if (length < 0)
            return give_up_on_request(exchange, &err);
        if (guest->ended || (guest->in.length == 0 && origin_has_left(session)))
            return ERR_CLOSED;
        if (guest->in.length > 0 && deadline == NO_DEADLINE)
            deadline = session_handshake_deadline();
    }
    if (result != ERR_TIMEOUT || guest->in.length == 0)
        return result;
    refuse(&refusal, 408, "handshake_timeout", "the request's head took too long");
    return give_up(exchange, &refusal);
}

/* Sends `out`, with what has arrived of the body. If that is malformed, sends nothing. */
static int send_body(struct exchange *exchange, struct buf *out)
{
    struct wire *guest = &exchange->session->guest;
    bool chunked = http_parser_head(exchange->parser)->chunked;
    AUTO_BUF struct buf chunk = {0};
    struct error err;
    ssize_t used = http_parse_body(exchange->parser, guest->in.data, guest->in.length,
                                   chunked ? &chunk : out, &err);
    if (used < 0)
        return give_up_on_request(exchange, &err);
    buf_consume(&guest->in, (size_t)used);
    forward_content(chunk.data, chunk.length, true, out);
    exchange->sent = http_parser_is_done(exchange->parser);
    if (exchange->sent && chunked)
        buf_puts(out, "0\r\n\r\n");
    wire_send(&exchange->session->origin, out->data, out->length);
    return 0;
}

static const char *next_name(const void *fields, const void **cursor)
{
    const struct http_head *head = fields;
    const struct http_field *field = *cursor ?: head->fields;
    *cursor = field + 1;
    return field < head->fields + head->field_count ? field->name : NULL;
}

static const char *value_of(const void *fields, const char *name)
{
    return http_head_get(fields, name);
}

static int send_head(struct exchange *exchange)
{
    const struct http_head *head = http_parser_head(exchange->parser);
    exchange->is_head = text_equal(head->method, "HEAD");
    struct target target;
    struct error err;
    if (forward_split_target(head, &target, &err) < 0)
        return give_up_on_request(exchange, &err);
    AUTO_FREE char *absolute = target.authority;
    exchange->line = (struct request_line){head->method, target.path};

    struct request request = {
        exchange->line, http_head_get(head, "host"), absolute, next_name, head, value_of};
    char authority[AUTHORITY_TEXT_SIZE];
    struct refusal refusal;
    AUTO_BUF struct buf normal = {0};
    if (admit_request(exchange->session, &request, authority, &normal, &exchange->injection,
                      &refusal) < 0) {
        http1_refuse(exchange->session, &refusal, exchange->is_head);
        return ERR_CLOSED;
    }
    struct injection *injection = exchange->injection;
    reply_init(&exchange->reply, (struct reply_terms){.is_head = exchange->is_head,
                                                      .is_old = head->minor_version == 0,
                                                      .wants_websocket = hop_wants_websocket(head),
                                                      .keep_alive = head->keep_alive,
                                                      .mask = injection ? &injection->mask : NULL});
    AUTO_BUF struct buf out = {0};
    struct http_field fields[INJECTION_FIELDS_MAX];
    struct added_fields added = {fields, injection ? injection_fields(injection, fields) : 0};
    forward_request_head(head, normal.data ?: target.path, authority, added, &out);
    size_t head_length = out.length;
    int result = send_body(exchange, &out);
    if (injection)
        explicit_bzero(out.data, head_length);
    return result;
}

static int move_request(struct exchange *exchange)
{
    struct session *session = exchange->session;
    struct wire *guest = &session->guest;
    if (guest->failed || guest->deaf) {
        session->aborted = true;
        return ERR_CLOSED;
    }
    if (wire_is_full(&session->origin))
        return 0;
    wire_fill(guest);
    AUTO_BUF struct buf out = {0};
    if (!exchange->sent && guest->in.length > 0 && send_body(exchange, &out) < 0)
        return ERR_CLOSED;
    if (guest->ended && guest->in.length == 0)
        wire_finish(&session->origin, guest);
    return 0;
}

static int move_reply(struct exchange *exchange)
{
    struct session *session = exchange->session;
    struct wire *origin = &session->origin;
    struct reply *reply = &exchange->reply;
    if (reply->done || wire_is_full(&session->guest))
        return 0;
    wire_fill(origin);
    if (origin->in.length > 0) {
        exchange->heard = true;
        AUTO_BUF struct buf out = {0};
        struct error err;
        ssize_t used = reply_feed(reply, origin->in.data, origin->in.length, &out, &err);
        wire_send(&session->guest, out.data, out.length);
        if (used < 0)
            return give_up_on_origin(exchange, err.message);
        buf_consume(&origin->in, (size_t)used);
    }
    if (!origin->ended || reply->done)
        return 0;
    AUTO_BUF struct buf rest = {0};
    if (!origin->failed)
        reply_end(reply, &rest);
    wire_send(&session->guest, rest.data, rest.length);
    if (reply->done)
        return 0;
    if (session->guest.ended || (!exchange->is_first && !exchange->heard))
        return ERR_CLOSED;
    /* What did arrive is delivered first: a client can resume from there. */
    if (reply->started && !wire_is_flushed(&session->guest))
        return 0;
    if (reply->started && !origin->failed)
        return ERR_CLOSED;
    return give_up_on_origin(exchange, "the origin closed the connection before its reply ended");
}

/* Returns 0 if the connection can take another request. */
static int run_exchange(struct exchange *exchange)
{
    struct session *session = exchange->session;
    const struct reply *reply = &exchange->reply;
    if (read_head(exchange) < 0 || send_head(exchange) < 0)
        return ERR_CLOSED;
    while (session_wait(session, NO_DEADLINE) == 0) {
        if (move_request(exchange) < 0 || move_reply(exchange) < 0)
            return ERR_CLOSED;
        if (!reply->done)
            continue;
        if (exchange->sent)
            return reply->keep_alive && !reply->switched ? 0 : ERR_CLOSED;
        /* An origin may answer early, and still want the rest. */
        if (origin_has_left(session) || (session->guest.ended && session->guest.in.length == 0))
            return ERR_CLOSED;
        if (!reply->keep_alive)
            wire_finish(&session->guest, &session->origin);
    }
    return ERR_CLOSED;
}

void http1_serve(struct session *session)
{
    session->protocol = session->guest.tls ? "https" : "http";
    struct exchange exchange;
    int result = 0;
    for (bool is_first = true; result == 0; is_first = false) {
        exchange = (struct exchange){
            .session = session, .parser = http_parser_new(), .is_first = is_first};
        result = run_exchange(&exchange);
        http_parser_free(exchange.parser);
        reply_free(&exchange.reply);
        if (exchange.reply.switched && !session->aborted)
            relay_serve_masked(session, exchange.reply.terms.mask);
        injection_end(&exchange.injection);
    }
}
