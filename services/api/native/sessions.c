/* Sessions of all kinds, and the commands that become one. */
#include "native/sessions.h"

#include "base/text.h"
#include "dialect/shape.h"
#include "native/body.h"
#include "native/routes/terminals.h"
#include "settings/settings.h"

#include <string.h>

#define DEFAULT_COLUMNS 80
#define DEFAULT_ROWS 24

static const char *const prefixes[] = {
    [SESSION_PROCESS] = PROCESS_ID_PREFIX, [SESSION_TERMINAL] = TERMINAL_ID_PREFIX,
    [SESSION_FILE_WATCH] = "watch_",       [SESSION_PORT] = "port_",
    [SESSION_PROTOCOL] = "proto_",
};

const char *session_prefix(enum session_kind kind)
{
    return prefixes[kind];
}

enum session_kind call_session_kind(const struct call *call)
{
    for (enum session_kind kind = 0; kind < SESSION_KIND_COUNT; kind++)
        if (text_equal(call->id_prefix ?: "", prefixes[kind]))
            return kind;
    return SESSION_PROCESS;
}

static json_t *render_url(const struct session *session, const char *endpoint)
{
    const char *base = settings.public_data_plane_url;
    size_t length = strlen(base);
    while (length > 0 && base[length - 1] == '/')
        length--;
    AUTO_FREE char *url = xasprintf("%.*s/v1/sessions/%s%s/%s", (int)length, base,
                                    prefixes[session->kind], session->id, endpoint);
    return json_text(url);
}

static json_t *render_attach(const struct session *session, const char *token)
{
    bool has_events = session->kind == SESSION_PROCESS || session->kind == SESSION_FILE_WATCH;
    bool is_proxied = session->kind == SESSION_PORT || session->kind == SESSION_PROTOCOL;
    json_t *transports = json_pack("[s*, s, s]", is_proxied ? NULL : "first_frame",
                                   "sec_websocket_protocol", "authorization_header");
    return json_pack("{s:o, s:o?, s:s+, s:s, s:o}", "url",
                     render_url(session, is_proxied ? "proxy" : "attach"), "events_url",
                     has_events ? render_url(session, "events") : NULL, "token",
                     ATTACH_TOKEN_PREFIX, token, "expires_at", session->token_expires_at,
                     "token_transport", transports);
}

/* What a session and a command's handle share. `token` may be NULL. */
static json_t *add_common(json_t *rendered, const struct session *session, const char *token)
{
    json_object_update_new(
        rendered,
        json_pack("{s:o, s:s, s:o?, s:s, s:s, s:s}", "sandbox_id",
                  id_json(SANDBOX_PREFIX, session->sandbox_id), "state", session->state, "attach",
                  token ? render_attach(session, token) : NULL, "created_at", session->created_at,
                  "updated_at", session->updated_at, "expires_at", session->expires_at));
    return rendered;
}

static json_t *render_session(struct session session, const char *token)
{
    AUTO_JSON json_t *target = json_loads(session.target ?: "{}", 0, NULL);
    const char *kind = session_kind_name(session.kind);
    json_t *rendered = json_pack(
        "{s:o, s:s, s:I, s:s?, s:[s+], s:O?, s:O?, s:O?}", "id",
        id_json(prefixes[session.kind], session.id), "kind", kind, "reconnect_count",
        (json_int_t)session.reconnect_count, "last_reconnect_reason",
        session.reconnect_count > 0 ? "backend_restart" : NULL, "scopes", kind, ":connect",
        "target_port", json_object_get(target, "port"), "target_protocol",
        json_object_get(target, "protocol"), "target_path", json_object_get(target, "path"));
    return add_common(rendered, &session, token);
}

static json_t *render_handle(struct session session, const char *token)
{
    json_t *rendered =
        json_pack("{s:o, s:s}", "session_id", id_json(prefixes[session.kind], session.id),
                  "process_id", session.process_id);
    return add_common(rendered, &session, token);
}

/* `size` may be NULL or null. */
static int read_size(const json_t *size, const char *reason, struct command_spec *spec,
                     struct error *err)
{
    json_t *columns = NULL, *rows = NULL;
    if (!size || json_is_null(size))
        return 0;
    if (shape_unpack(
            size,
            MEMBERS({"cols", JSON_INTEGER, false, &columns}, {"rows", JSON_INTEGER, false, &rows}),
            err) < 0)
        return ERR_INVALID;
    json_int_t width = json_integer_value(columns), height = json_integer_value(rows);
    if (MIN(width, height) < 1 || MAX(width, height) > TERMINAL_SIDE_MAX)
        return error_reason(err, ERR_INVALID, reason, "`cols` and `rows` must be from 1 to %d",
                            TERMINAL_SIDE_MAX);
    spec->columns = (uint32_t)width;
    spec->rows = (uint32_t)height;
    return 0;
}

static int read_command(json_t *body, struct command_spec *ret, struct error *err)
{
    if (body_command(body, ret, err) < 0)
        return ERR_INVALID;
    ret->takes_input = json_is_true(json_object_get(body, "stdin"));
    return read_size(json_object_get(body, "pty"), REASON_FIELD("pty"), ret, err);
}

static int prepare(struct call *call, enum session_kind kind, const struct command_spec *spec,
                   char token[SECRET_SIZE], PGresult **ret, struct error *err)
{
    struct idempotency idempotency = call_idempotency(
        call, json_pack("{s:O, s:O*, s:s*, s:s*, s:I, s:b, s:o*}", "command", spec->argv, "env",
                        json_object_size(spec->env) ? spec->env : NULL, "cwd", spec->cwd, "user",
                        spec->user, "timeout_ms", (json_int_t)spec->timeout_ms, "stdin",
                        spec->takes_input, "pty",
                        spec->columns ? json_pack("[i, i]", spec->columns, spec->rows) : NULL));
    return session_create(call->org_id, call->sandbox_id, kind, spec, &idempotency, token, ret,
                          err);
}

static int reply_prepared(struct call *call, enum session_kind kind,
                          const struct command_spec *spec, struct error *err)
{
    char token[SECRET_SIZE];
    AUTO_ROWS PGresult *rows = NULL;
    int r = prepare(call, kind, spec, token, &rows, err);
    return r < 0 ? r : call_reply(call, render_session(session_at(rows, 0), token));
}

static int reply_handle(struct call *call, const PGresult *rows, const char *token,
                        int64_t last_event_id, struct error *err)
{
    json_decref(take(&call->body));

    struct session session = session_at(rows, 0);
    AUTO_JSON json_t *handle = render_handle(session, token);
    /* The session exists whether or not a stream opens, so the client gets its handle either way,
     * and learns of the trouble when it attaches. */
    if (call_wants_stream(call) &&
        stream_output(call, session.id, token, last_event_id, rows, handle, err) == 0)
        return 0;
    return call_reply(call, take(&handle));
}

int create_command(struct call *call, struct error *err)
{
    int64_t last_event_id;
    char token[SECRET_SIZE];
    AUTO_ROWS PGresult *rows = NULL;
    struct command_spec spec;
    if (call_last_event_id(call, &last_event_id, err) < 0 ||
        read_command(call->body, &spec, err) < 0)
        return ERR_INVALID;
    if (spec.columns > 0 && call_wants_stream(call))
        return error_reason(err, ERR_INVALID, REASON_FIELD("pty"),
                            "an event stream cannot start a command that has a `pty`: ask for "
                            "JSON, and attach by WebSocket");
    if (prepare(call, SESSION_PROCESS, &spec, token, &rows, err) < 0)
        return error_failure(err->code);
    return reply_handle(call, rows, token, last_event_id, err);
}

int attach_process(struct call *call, struct error *err)
{
    int64_t last_event_id;
    char token[SECRET_SIZE];
    struct idempotency idempotency = call_idempotency(call, json_pack("[s]", call->id));
    AUTO_ROWS PGresult *rows = NULL;
    if (call_last_event_id(call, &last_event_id, err) < 0 ||
        session_adopt(call->org_id, call->sandbox_id, call->id, &idempotency, token, &rows, err) <
            0)
        return error_failure(err->code);
    return reply_handle(call, rows, token, last_event_id, err);
}

int create_process_session(struct call *call, struct error *err)
{
    struct command_spec spec;
    return read_command(call->body, &spec, err)
               ?: reply_prepared(call, SESSION_PROCESS, &spec, err);
}

int create_terminal_session(struct call *call, struct error *err)
{
    json_t *command = NULL, *size = NULL;
    if (shape_unpack(
            call->body,
            MEMBERS({"command", JSON_ARRAY, false, &command}, {"size", JSON_OBJECT, false, &size}),
            err) < 0)
        return ERR_INVALID;
    if (!command)
        json_object_set_new(call->body, "command", json_pack("[s]", "/bin/sh"));
    struct command_spec spec;
    if (body_command(call->body, &spec, err) < 0)
        return ERR_INVALID;
    spec.columns = DEFAULT_COLUMNS;
    spec.rows = DEFAULT_ROWS;
    return read_size(size, REASON_FIELD("size"), &spec, err)
               ?: reply_prepared(call, SESSION_TERMINAL, &spec, err);
}

int reply_new_session(struct call *call, enum session_kind kind, json_t *target, struct error *err)
{
    char token[SECRET_SIZE];
    AUTO_ROWS PGresult *rows = NULL;
    struct idempotency idempotency = call_idempotency(call, json_incref(target));
    int r =
        session_open(call->org_id, call->sandbox_id, kind, target, &idempotency, token, &rows, err);
    json_decref(target);
    return r < 0 ? r : call_reply(call, render_session(session_at(rows, 0), token));
}

int list_sessions(struct call *call, struct error *err)
{
    const char *kind = url_param(http_url(call->exchange), "kind");
    if (kind && !*kind)
        kind = NULL;
    enum session_kind parsed;
    if (kind && !session_kind_parse(kind, &parsed))
        return error_set(err, ERR_INVALID, "`%.32s` is not a kind of session", kind);

    AUTO_PAGE struct page page;
    AUTO_ROWS PGresult *rows = NULL;
    if (page_open(&page, call, "sessions", uuid_is_valid, err) < 0 ||
        session_list(call->org_id, call->sandbox_id, kind, page.range, &rows, err) < 0)
        return error_failure(err->code);
    for (int i = 0; i < PQntuples(rows) && !page.more; i++) {
        struct session session = session_at(rows, i);
        page_add(&page, session.id, render_session(session, NULL));
    }
    return page_reply(&page, call);
}

/* The path's prefix must be the session's own. */
static int find_session(const struct call *call, PGresult **ret, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    if (session_get(call->org_id, call->sandbox_id, call->id, &rows, err) < 0)
        return error_failure(err->code);
    if (session_at(rows, 0).kind != call_session_kind(call))
        return error_set(err, ERR_NOT_FOUND, "no such session");
    if (ret)
        *ret = take(&rows);
    return 0;
}

int get_session(struct call *call, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = find_session(call, &rows, err);
    return r < 0 ? r : call_reply(call, render_session(session_at(rows, 0), NULL));
}

int revoke_session(struct call *call, struct error *err)
{
    AUTO_ROWS PGresult *rows = NULL;
    int r = find_session(call, NULL, err)
                ?: session_revoke(call->org_id, call->sandbox_id, call->id, &rows, err);
    return r < 0 ? r : call_reply(call, render_session(session_at(rows, 0), NULL));
}

int renew_session(struct call *call, struct error *err)
{
    char token[SECRET_SIZE];
    AUTO_ROWS PGresult *rows = NULL;
    int r = find_session(call, NULL, err)
                ?: session_renew(call->org_id, call->sandbox_id, call->id, token, &rows, err);
    return r < 0 ? r : call_reply(call, render_session(session_at(rows, 0), token));
}
