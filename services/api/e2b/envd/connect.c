#include "e2b/envd/connect.h"

#include "base/text.h"
#include "e2b/envd/envelope.h"
#include "http/outflow.h"
#include "loop/loop.h"

#include <inttypes.h>
#include <string.h>

#define STREAM_TYPE "application/connect+json"
#define TIMEOUT_MAX_MS UINT64_C(9999999999)
#define KEEPALIVE_DEFAULT_S 90
#define KEEPALIVE_MAX_S 86400
#define ONLY_MESSAGE_MAX_BYTES MIB(2)
/* How long a stream of input may be silent when it has no deadline. */
#define SILENCE_MAX_MS INT64_C(86400000)
#define IDLE_BUFFER_MAX_BYTES KIB(4)

struct verdict {
    int status;
    const char *code, *message;
};

/* Clients take a user for a credential. */
static struct error translate(const struct error *err)
{
    struct error translated = *err;
    if (err->code == ERR_INVALID && text_equal(err->reason, "no_such_user"))
        translated.code = ERR_UNAUTHORIZED;
    return translated;
}

/* A full disk is not "resource_exhausted", which clients report as a rate limit. */
static struct verdict judge(const struct e2b_call *call, const struct error *err)
{
    static const struct verdict by_status[] = {
        {400, "invalid_argument", NULL},   {401, "unauthenticated", NULL},
        {403, "permission_denied", NULL},  {404, "not_found", NULL},
        {429, "resource_exhausted", NULL}, {503, "unavailable", NULL},
        {504, "deadline_exceeded", NULL},
    };
    struct fault fault = e2b_judge(call, err);
    if (text_equal(err->reason, REASON_DATA_LOST))
        return (struct verdict){500, "data_loss", fault.message};
    if (text_equal(err->reason, "directory_exists"))
        return (struct verdict){409, "already_exists", fault.message};
    if (err->code == ERR_PRECONDITION || fault.status == 409 || fault.status == 507)
        return (struct verdict){400, "failed_precondition", fault.message};
    int status = fault.status == 502 ? 503 : fault.status;
    for (size_t i = 0; i < ARRAY_LEN(by_status); i++)
        if (by_status[i].status == status)
            return (struct verdict){status, by_status[i].code, fault.message};
    return status < 500 ? (struct verdict){400, "invalid_argument", fault.message}
                        : (struct verdict){500, "internal", fault.message};
}

static json_t *error_json(const struct e2b_call *call, const struct error *err, int *ret_status)
{
    struct error translated = translate(err);
    struct verdict verdict = judge(call, &translated);
    *ret_status = verdict.status;
    return json_pack("{s:s, s:o}", "code", verdict.code, "message", json_text(verdict.message));
}

void connect_fail(struct e2b_call *call, const struct error *err)
{
    int status;
    json_t *body = error_json(call, err, &status);
    e2b_reply_with(call, status, body);
}

void connect_fail_plain(struct e2b_call *call, const struct error *err)
{
    struct error translated = translate(err);
    e2b_fail(call, &translated);
}

int connect_reply_listing(struct e2b_call *call, const char *name, struct listing *listing,
                          struct error *err)
{
    if (listing_close(listing, name, err) < 0)
        return error_failure(err->code);
    http_respond(call->exchange, 200, "application/json", listing->text.data, listing->text.length);
    return 0;
}

static void add_frame(struct buf *out, enum envelope_kind kind, json_t *message)
{
    size_t begun = envelope_begin(out, kind);
    json_append(out, message, 0);
    envelope_end(out, begun);
    json_decref(message);
}

/* `err` is NULL after a success. */
static void add_end(struct buf *out, const struct e2b_call *call, const struct error *err)
{
    int status;
    add_frame(out, ENVELOPE_END,
              err ? json_pack("{s:o}", "error", error_json(call, err, &status)) : json_object());
}

void connect_fail_stream(struct e2b_call *call, const struct error *err)
{
    AUTO_BUF struct buf out = {0};
    add_end(&out, call, err);
    http_respond(call->exchange, 200, STREAM_TYPE, out.data, out.length);
}

static int read_number(const struct e2b_call *call, const char *header, uint64_t max, int64_t *ret,
                       struct error *err)
{
    uint64_t number;
    if (!text_to_u64(http_header(call->exchange, header) ?: "0", max, &number))
        return error_set(err, ERR_INVALID, "%s must be a whole number up to %" PRIu64, header, max);
    *ret = (int64_t)number;
    return 0;
}

int connect_timeout(const struct e2b_call *call, int64_t *ret_ms, struct error *err)
{
    return read_number(call, "Connect-Timeout-Ms", TIMEOUT_MAX_MS, ret_ms, err);
}

int connect_expired(struct error *err)
{
    return error_set(err, ERR_TIMEOUT, "the call's timeout has passed");
}

int connect_open(struct connect_stream *stream, struct e2b_call *call, struct error *err)
{
    *stream = (struct connect_stream){.call = call, .keepalive_due = NO_DEADLINE};
    const char *type = http_header(call->exchange, "content-type") ?: "";
    if (strncasecmp(type, STREAM_TYPE, strlen(STREAM_TYPE)) != 0)
        return error_set(err, ERR_INVALID, "this call's Content-Type must be " STREAM_TYPE);
    int64_t keepalive_s = 0;
    if (connect_timeout(call, &stream->timeout_ms, err) < 0 ||
        read_number(call, "Keepalive-Ping-Interval", KEEPALIVE_MAX_S, &keepalive_s, err) < 0)
        return ERR_INVALID;
    stream->deadline = stream->timeout_ms > 0 ? deadline_in(stream->timeout_ms) : NO_DEADLINE;
    stream->keepalive_ms = (keepalive_s ?: KEEPALIVE_DEFAULT_S) * 1000;
    /* One client also gives each read that timeout, and must not be the first to give up. */
    if (stream->timeout_ms > 0)
        stream->keepalive_ms = MIN(stream->keepalive_ms, stream->timeout_ms / 2 + 1);
    return 0;
}

void connect_free(struct connect_stream *stream)
{
    buf_free(&stream->in);
    buf_free(&stream->out);
}

int connect_take(struct connect_stream *stream, size_t max_bytes, json_t **ret, struct error *err)
{
    ssize_t size = envelope_parse(buf_text(&stream->in) + stream->in_used,
                                  stream->in.length - stream->in_used, max_bytes, ret, err);
    if (size <= 0)
        return (int)size;
    stream->in_used += (size_t)size;
    if (stream->in_used == stream->in.length) {
        buf_free(&stream->in);
        stream->in_used = 0;
    }
    return 1;
}

int connect_receive(struct connect_stream *stream, size_t max_bytes, json_t **ret,
                    struct error *err)
{
    struct http_exchange *exchange = stream->call->exchange;
    for (;;) {
        int r = connect_take(stream, max_bytes, ret, err);
        if (r != 0)
            return r;
        if (stream->in_used > 0)
            buf_consume(&stream->in, stream->in_used);
        stream->in_used = 0;
        int64_t left_ms = MIN(stream->deadline - clock_ms(), SILENCE_MAX_MS);
        if (left_ms <= 0)
            return error_failure(connect_expired(err));
        http_set_patience(exchange, left_ms);
        ssize_t got = http_read(exchange, &stream->in, err);
        if (got == ERR_TIMEOUT)
            return error_failure(connect_expired(err));
        if (got == ERR_CLOSED || (got == 0 && stream->in.length > 0))
            return error_set(err, ERR_INVALID, "the request ended too soon");
        if (got <= 0)
            return (int)got;
    }
}

int connect_receive_only(struct connect_stream *stream, json_t **ret, struct error *err)
{
    struct http_exchange *exchange = stream->call->exchange;
    AUTO_JSON json_t *message = NULL;
    int r = request_read_body(exchange, ONLY_MESSAGE_MAX_BYTES, &stream->in, err)
                ?: connect_take(stream, ONLY_MESSAGE_MAX_BYTES, &message, err);
    if (r < 0)
        return r;
    if (r == 0 || stream->in.length > 0)
        return error_set(err, ERR_INVALID, "the body must be exactly one message");
    http_cancel_on_close(exchange);
    *ret = take(&message);
    return 0;
}

void connect_add(struct connect_stream *stream, json_t *message)
{
    add_frame(&stream->out, ENVELOPE_MESSAGE, message);
}

int connect_flush(struct connect_stream *stream, struct error *err)
{
    struct http_exchange *exchange = stream->call->exchange;
    if (!http_status(exchange))
        http_start(exchange, 200, STREAM_TYPE, HTTP_LENGTH_UNKNOWN);
    int r = http_write(exchange, stream->out.data, stream->out.length, err);
    buf_clear(&stream->out);
    if (stream->out.capacity > IDLE_BUFFER_MAX_BYTES)
        buf_free(&stream->out);
    stream->keepalive_due = deadline_in(stream->keepalive_ms);
    return r < 0 ? error_set(err, ERR_CANCELED, "the client has gone, or reads nothing") : 0;
}

int64_t connect_wake_time(const struct connect_stream *stream)
{
    return MIN(stream->deadline, stream->keepalive_due);
}

int connect_tend(struct connect_stream *stream, const char *keepalive, struct error *err)
{
    int64_t now_ms = clock_ms();
    if (now_ms >= stream->deadline)
        return connect_expired(err);
    if (stream->out.length == 0 && now_ms >= stream->keepalive_due) {
        size_t begun = envelope_begin(&stream->out, ENVELOPE_MESSAGE);
        buf_puts(&stream->out, keepalive);
        envelope_end(&stream->out, begun);
    }
    return stream->out.length > 0 ? connect_flush(stream, err) : 0;
}

int connect_end(struct connect_stream *stream, int result, struct error *err)
{
    if (result < 0 && !http_status(stream->call->exchange))
        return result;
    add_end(&stream->out, stream->call, result < 0 ? err : NULL);
    connect_flush(stream, err);
    return 0;
}
