/* The data plane's two ways into a session: /events and /attach. */
#include "native/attach.h"

#include "metrics/metrics.h"
#include "native/client_frame.h"
#include "native/gate.h"
#include "native/listen.h"
#include "native/routes/terminals.h"
#include "native/sessions.h"

#include <string.h>

/* Sockets that have yet to send their token. */
#define STRANGERS_MAX 256
#define FIRST_FRAME_MS 10000
#define WRITER_MAX 64
#define TOKEN_SIZE (sizeof(ATTACH_TOKEN_PREFIX) + DIGEST_SIZE)

METRIC_GAUGE(sockets, "space_api_websockets", "Open WebSockets on /attach.");

static size_t stranger_count;

/* A session without a process, while it is being served. */
struct visit {
    struct outlet *outlet;
    struct grant *grant;
    int64_t last_event_id;
    struct group coroutines;
    int result;
    struct error err;
};

static void serve(void *arg)
{
    struct visit *visit = arg;
    grant_watch(visit->grant);
    visit->result =
        visit->grant->kind == SESSION_FILE_WATCH
            ? attach_watch(visit->outlet, visit->grant, visit->last_event_id, &visit->err)
            : attach_port(visit->outlet, visit->grant, &visit->err);
    if (coro_is_canceled())
        visit->result = wait_error(&visit->err, ERR_CANCELED, "serve the session");
    grant_unwatch(visit->grant);
}

static void listen_in_visit(void *arg)
{
    struct visit *visit = arg;
    /* No answer may come before `attached`. */
    if (!visit->outlet->is_open && waitq_wait(&visit->outlet->opened, NO_DEADLINE) < 0)
        return;
    struct hearing hearing = {.outlet = visit->outlet};
    listen_to_client(&hearing);
    if (hearing.client_closed)
        outlet_add_closed(visit->outlet, "client_closed");
}

static int visit_session(struct outlet *outlet, struct grant *grant, int64_t last_event_id,
                         struct error *err)
{
    if (core_stream_enter(err) < 0)
        return error_reason(err, ERR_LIMIT, REASON_TOO_MANY_STREAMS, "%s", err->message);
    struct visit visit = {.outlet = outlet, .grant = grant, .last_event_id = last_event_id};
    group_spawn(&visit.coroutines, serve, &visit);
    if (outlet->ws && grant->kind == SESSION_FILE_WATCH)
        group_spawn(&visit.coroutines, listen_in_visit, &visit);
    waitq_wait(&visit.coroutines.changed, NO_DEADLINE);
    group_stop(&visit.coroutines);
    core_stream_leave();

    if (grant->is_revoked && !outlet->is_open)
        return error_set(err, ERR_UNAUTHORIZED, "the session has been revoked");
    if (visit.result < 0 && !grant->is_revoked) {
        *err = visit.err;
        return visit.result;
    }
    outlet_open(outlet);
    outlet_add_closed(outlet, grant->is_revoked ? "revoked" : "backend_closed");
    return 0;
}

/* The path's prefix must be the session's own. */
static int open_grant(struct call *call, const char *token, struct grant *ret, struct error *err)
{
    if (grant_open(call->id, token, ret, err) < 0)
        return error_failure(err->code);
    text_copy(call->sandbox_id, sizeof(call->sandbox_id), ret->sandbox_id);
    if (ret->kind != call_session_kind(call))
        return error_set(err, ERR_NOT_FOUND, "no such session");
    return 0;
}

int stream_session_events(struct call *call, struct error *err)
{
    /* Attaching starts the process, which a HEAD must not. */
    if (text_equal(http_method(call->exchange), "HEAD")) {
        http_add_header(call->exchange, "Allow", "GET");
        return error_reason(err, ERR_INVALID, REASON_STATUS(405), "this path takes GET, not HEAD");
    }
    int64_t last_event_id;
    if (call_last_event_id(call, &last_event_id, err) < 0)
        return ERR_INVALID;
    if (session_kind_has_process(call_session_kind(call)))
        return stream_output(call, call->id, call->token, last_event_id, NULL, NULL, err);

    AUTO_GRANT struct grant grant = {0};
    if (open_grant(call, call->token, &grant, err) < 0)
        return error_failure(err->code);
    if (grant.kind != SESSION_FILE_WATCH)
        return error_set(err, ERR_INVALID, "a session of kind `%s` has no events",
                         session_kind_name(grant.kind));
    struct outlet outlet = {.call = call};
    int r = visit_session(&outlet, &grant, last_event_id, err);
    if (r < 0 && outlet.is_open)
        outlet_end_with_error(&outlet, NULL, err);
    return outlet.is_open ? 0 : r;
}

/* Leaves `item` empty if no offered subprotocol looks like a token. */
static void find_offered_token(const struct call *call, char item[TOKEN_SIZE])
{
    const struct http_head *head = http_request_head(call->exchange);
    for (size_t i = 0; i < head->field_count && !*item; i++) {
        if (strcasecmp(head->fields[i].name, "sec-websocket-protocol") != 0)
            continue;
        AUTO_FREE char *list = xstrdup(head->fields[i].value);
        for (char *rest = list, *word; !*item && (word = strsep(&rest, ", \t"));)
            if (text_after(word, ATTACH_TOKEN_PREFIX))
                text_copy(item, TOKEN_SIZE, word);
    }
}

/* Leaves call->token NULL if it is to come in the first frame. */
static int find_token(struct call *call, const char *offered, struct error *err)
{
    const char *given = call->token ?: *offered ? offered : NULL;
    int r = gate_take_attach_token(call, given, err);
    return r == ERR_UNAUTHORIZED && !given ? 0 : r;
}

/* On failure it also gives the error's code. */
static int read_token(struct websocket *ws, char token[DIGEST_SIZE], const char **code,
                      struct error *err)
{
    *code = "too_many_unauthenticated_sockets";
    if (stranger_count >= STRANGERS_MAX)
        return error_set(err, ERR_LIMIT, "too many sockets have yet to send their token");
    AUTO_BUF struct buf text = {0};
    stranger_count++;
    int type = websocket_read(ws, &text, deadline_in(FIRST_FRAME_MS), err);
    stranger_count--;

    *code = "attach_deadline_exceeded";
    if (type == ERR_TIMEOUT)
        return error_set(err, ERR_INVALID, "no `attach` came within %d s", FIRST_FRAME_MS / 1000);
    if (type < 0)
        return error_set(err, ERR_CANCELED, "the socket has closed");
    *code = "binary_client_frames_not_supported";
    if (type == WS_BINARY)
        return error_set(err, ERR_INVALID, "the first frame must be JSON text");
    *code = "attach_frame_invalid";
    struct frame frame;
    if (frame_from_text(buf_text(&text), text.length, &frame, err) < 0)
        return ERR_INVALID;
    buf_free(&frame.data);
    *code = "attach_required";
    if (frame.type != FRAME_ATTACH)
        return error_set(err, ERR_INVALID, "the first frame must be `attach`, with the token");
    *code = "invalid_token";
    if (!*frame.token)
        return error_set(err, ERR_INVALID, "an attach token is dpt_ and 64 hex digits");
    *code = NULL;
    text_copy(token, DIGEST_SIZE, frame.token);
    return 0;
}

static void converse(struct outlet *outlet, struct grant *grant, const char *writer,
                     int64_t last_event_id)
{
    char sent_token[DIGEST_SIZE];
    const char *code = NULL, *token = outlet->call->token ?: sent_token;
    struct error err;
    int r = 0;
    if (token == sent_token) {
        r = read_token(outlet->ws, sent_token, &code, &err)
                ?: open_grant(outlet->call, token, grant, &err);
        if (r == ERR_UNAUTHORIZED)
            code = "invalid_token";
    }
    if (r == 0 && session_kind_has_process(grant->kind))
        r = drive_process(outlet, token, writer, last_event_id, &err);
    else if (r == 0)
        r = visit_session(outlet, grant, last_event_id, &err);
    if (r < 0)
        outlet_end_with_error(outlet, code, &err);
}

/* A browser cannot add a header to a handshake. */
static int find_position(const struct call *call, int64_t *ret, struct error *err)
{
    const char *text = url_param(http_url(call->exchange), "last_event_id");
    uint64_t id;
    if (!text)
        return call_last_event_id(call, ret, err);
    if (!text_to_u64(text, INT64_MAX, &id))
        return error_set(err, ERR_INVALID, "`last_event_id` must be a number from 0 to 2^63-1");
    *ret = (int64_t)id;
    return 0;
}

int attach_session(struct call *call, struct error *err)
{
    char offered[TOKEN_SIZE] = "";
    find_offered_token(call, offered);
    const char *writer = url_param(http_url(call->exchange), "writer");
    if (writer && !text_is_made_of(writer, TEXT_LOWER TEXT_UPPER TEXT_DIGITS "._-", WRITER_MAX))
        return error_set(err, ERR_INVALID, "`writer` must be 1 to %d of A-Z a-z 0-9 . _ -",
                         WRITER_MAX);
    int64_t last_event_id = 0;
    AUTO_GRANT struct grant grant = {0};
    struct outlet outlet = {.call = call};
    if (find_token(call, offered, err) < 0 || find_position(call, &last_event_id, err) < 0 ||
        (call->token && open_grant(call, call->token, &grant, err) < 0) ||
        websocket_accept(call->exchange, *offered ? offered : NULL, FRAME_MAX_BYTES, &outlet.ws,
                         err) < 0)
        return http_status(call->exchange) ? 0 : error_failure(err->code);

    metric_add(&sockets, 1);
    converse(&outlet, &grant, writer, last_event_id);
    metric_add(&sockets, -1);
    websocket_close(outlet.ws, coro_is_canceled() ? WS_CLOSE_RESTART : WS_CLOSE_NORMAL);
    return 0;
}
