/* A stream has a half for each side, which holds what that side has sent and the other has not yet
 * been given. A side's window is opened only as its half drains, so the windows bound the memory,
 * and a slow reader slows just its own stream. A stream is freed once both sides have closed it. */
#include "proxy/streams.h"

#include "base/text.h"
#include "proxy/admit.h"
#include "proxy/fields.h"
#include "proxy/messages.h"

#include <event2/buffer.h>
#include <string.h>

/* The guest is near, and the origin far. */
static const int32_t stream_window_bytes[] = {[GUEST] = KIB(256), [ORIGIN] = MIB(1)};
#define WINDOWS_PER_CONNECTION 4
#define STREAM_STATE_BYTES KIB(2)

struct half {
    int32_t id;
    bool is_open;
    bool has_head; /* so more fields are trailers */
    bool ended;    /* all that it sends has arrived */
    bool is_ours;  /* it is a refusal, and took nothing from any window */
    struct fields fields;
    struct evbuffer *content;
};

struct stream {
    struct half halves[2];
    size_t field_bytes;          /* counted for life, since nghttp2 may be holding a copy */
    struct injection *injection; /* or NULL */
    bool is_grpc;
    struct grpc_messages messages;
    LIST_ENTRY(stream) link;
};

static enum side side_of(const struct streams *streams, const nghttp2_session *peer)
{
    return peer == streams->peers[GUEST] ? GUEST : ORIGIN;
}

static struct stream *stream_of(nghttp2_session *peer, int32_t id)
{
    return nghttp2_session_get_stream_user_data(peer, id);
}

static void reset(struct streams *streams, struct stream *stream, enum side side, uint32_t code)
{
    if (stream->halves[side].is_open)
        nghttp2_submit_rst_stream(streams->peers[side], 0, stream->halves[side].id, code);
}

static void hold(struct streams *streams, struct half *half, const void *data, size_t length)
{
    if (!half->content)
        half->content = evbuffer_new();
    if (!half->content || evbuffer_add(half->content, data, length) < 0)
        abort();
    streams->session->held_bytes += length;
}

/* What the mask holds back has taken from the window too, and is given back with the rest. */
static void hold_masked(struct streams *streams, struct stream *stream, const uint8_t *data,
                        size_t length)
{
    struct mask *mask = &stream->injection->mask;
    AUTO_BUF struct buf masked = {0};
    if (!data)
        mask_flush(mask, &masked);
    else if (stream->is_grpc)
        grpc_messages_feed(&stream->messages, mask, (const char *)data, length, &masked);
    else
        mask_feed(mask, (const char *)data, length, &masked);
    if (masked.length > 0)
        hold(streams, &stream->halves[ORIGIN], masked.data, masked.length);
}

static size_t held(const struct half *half)
{
    return half->content ? evbuffer_get_length(half->content) : 0;
}

/* After content has left a half. */
static void release(struct streams *streams, struct stream *stream, enum side from, size_t length)
{
    streams->session->held_bytes -= length;
    if (length > 0 && !stream->halves[from].is_ours)
        nghttp2_session_consume(streams->peers[from], stream->halves[from].id, length);
}

static void drop_content(struct streams *streams, struct stream *stream, enum side from)
{
    struct half *half = &stream->halves[from];
    if (from == ORIGIN && stream->injection)
        hold_masked(streams, stream, NULL, 0);
    release(streams, stream, from, held(half));
    if (half->content)
        evbuffer_free(take(&half->content));
}

static void stream_free(struct streams *streams, struct stream *stream)
{
    for (enum side side = GUEST; side <= ORIGIN; side++) {
        drop_content(streams, stream, side);
        fields_free(&stream->halves[side].fields);
    }
    injection_end(&stream->injection);
    streams->session->held_bytes -= STREAM_STATE_BYTES + stream->field_bytes;
    streams->count--;
    LIST_REMOVE(stream, link);
    free(stream);
}

static ssize_t give_content(nghttp2_session *peer, int32_t id, uint8_t *out, size_t size,
                            uint32_t *flags, nghttp2_data_source *source, void *arg)
{
    struct streams *streams = arg;
    struct stream *stream = source->ptr;
    enum side from = !side_of(streams, peer);
    struct half *half = &stream->halves[from];
    size_t length = MIN(size, held(half));
    if (length > 0)
        evbuffer_remove(half->content, out, length);
    release(streams, stream, from, length);
    if (!half->ended || held(half) > 0)
        return length > 0 ? (ssize_t)length : NGHTTP2_ERR_DEFERRED;

    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (half->fields.count > 0) {
        size_t count;
        AUTO_FREE nghttp2_nv *trailers =
            fields_list(&half->fields, NULL, (struct added_fields){0}, &count);
        if (nghttp2_submit_trailer(peer, id, trailers, count) < 0)
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    }
    return (ssize_t)length;
}

/* Sends on the head that is in the origin's half. */
static void respond(struct streams *streams, struct stream *stream)
{
    struct half *half = &stream->halves[ORIGIN];
    const char *status = fields_get(&half->fields, ":status");
    half->has_head = !status || *status != '1';
    size_t count;
    AUTO_FREE nghttp2_nv *list = fields_list(&half->fields, NULL, (struct added_fields){0}, &count);
    nghttp2_data_provider body = {.source.ptr = stream, .read_callback = give_content};
    nghttp2_session *guest = streams->peers[GUEST];
    int32_t id = stream->halves[GUEST].id;
    bool has_body = !half->ended || held(half) > 0;
    if (stream->halves[GUEST].is_open &&
        (half->has_head ? nghttp2_submit_response(guest, id, list, count, has_body ? &body : NULL)
                        : nghttp2_submit_headers(guest, 0, id, NULL, list, count, NULL)) < 0)
        reset(streams, stream, GUEST, NGHTTP2_INTERNAL_ERROR);
    fields_free(&half->fields);
}

static void respond_with_refusal(struct streams *streams, struct stream *stream,
                                 const struct refusal *refusal, bool is_head)
{
    struct half *half = &stream->halves[ORIGIN];
    char status[8];
    text_format(status, sizeof(status), "%d", refusal->status);
    fields_add(&half->fields, ":status", status, 0);
    fields_add(&half->fields, "content-type", "text/plain; charset=utf-8", 0);
    fields_add(&half->fields, "x-space-egress-reason", refusal->reason, 0);
    if (refusal->rule[0])
        fields_add(&half->fields, "x-space-egress-rule", refusal->rule, 0);
    char seconds[16];
    text_format(seconds, sizeof(seconds), "%u", refusal->retry_after_s);
    if (refusal->retry_after_s)
        fields_add(&half->fields, "retry-after", seconds, 0);
    half->is_ours = half->ended = true;
    if (!is_head) {
        AUTO_BUF struct buf body = {0};
        refusal_explain(refusal, &body);
        hold(streams, half, body.data, body.length);
    }
    respond(streams, stream);
}

/* Masks the head or the trailers that have come for a request with secrets, and lets go of what the
 * mask holds at the end. Returns false if it has answered in the origin's place. */
static bool screen_reply(struct streams *streams, struct stream *stream, bool has_fields)
{
    struct half *half = &stream->halves[ORIGIN];
    if (!half->has_head && !half->ended && fields_tell_of_encoding(&half->fields)) {
        struct refusal refusal;
        refuse_encoded_reply(&refusal);
        session_report_refused(streams->session, NULL, NULL, &refusal);
        fields_free(&half->fields);
        reset(streams, stream, ORIGIN, NGHTTP2_CANCEL);
        respond_with_refusal(streams, stream, &refusal,
                             text_equal(stream->injection->use.method, "HEAD"));
        return false;
    }
    if (!half->has_head) {
        const char *rest =
            text_after(fields_get(&half->fields, "content-type") ?: "", "application/grpc");
        stream->is_grpc = rest && *rest != '-';
    }
    if (has_fields)
        fields_mask(&half->fields, &stream->injection->mask);
    if (half->ended)
        hold_masked(streams, stream, NULL, 0);
    return true;
}

static void report_malformed(struct streams *streams, const char *why)
{
    struct refusal refusal;
    refuse(&refusal, 400, "malformed_request", "malformed HTTP/2 request: %s", why);
    session_report_refused(streams->session, NULL, NULL, &refusal);
}

static const char *value_of(const void *fields, const char *name)
{
    return fields_get(fields, name);
}

static void pass_request(struct streams *streams, struct stream *stream)
{
    struct half *half = &stream->halves[GUEST];
    const struct fields *fields = &half->fields;
    struct request request = {
        .line = {fields_get(fields, ":method") ?: "", fields_get(fields, ":path") ?: ""},
        .host = fields_get(fields, "host"),
        .authority = fields_get(fields, ":authority"),
        .next_name = fields_next_name,
        .fields = fields,
        .value_of = value_of,
    };
    /* Only for these two has nghttp2 checked that the path is one, and not a URL. */
    const char *scheme = fields_get(fields, ":scheme");
    if (scheme && !text_equal(scheme, "http") && !text_equal(scheme, "https")) {
        report_malformed(streams, "its scheme is neither http nor https");
        reset(streams, stream, GUEST, NGHTTP2_PROTOCOL_ERROR);
        return;
    }
    char authority[AUTHORITY_TEXT_SIZE];
    struct refusal refusal;
    AUTO_BUF struct buf normal = {0};
    if (admit_request(streams->session, &request, authority, &normal, &stream->injection,
                      &refusal) < 0) {
        respond_with_refusal(streams, stream, &refusal, text_equal(request.line.method, "HEAD"));
        return;
    }

    size_t count;
    struct http_field secrets[INJECTION_FIELDS_MAX];
    struct added_fields added = {
        secrets, stream->injection ? injection_fields(stream->injection, secrets) : 0};
    AUTO_FREE nghttp2_nv *list = fields_list(fields, authority, added, &count);
    for (size_t i = 0; normal.data && i < count; i++) {
        if (text_equal((const char *)list[i].name, ":path")) {
            list[i].value = (uint8_t *)normal.data;
            list[i].valuelen = normal.length;
        }
    }
    nghttp2_data_provider body = {.source.ptr = stream, .read_callback = give_content};
    int32_t id = -1;
    if (!streams->session->origin.ended &&
        nghttp2_session_check_request_allowed(streams->peers[ORIGIN]))
        id = nghttp2_submit_request(streams->peers[ORIGIN], NULL, list, count,
                                    half->ended ? NULL : &body, stream);
    stream->halves[ORIGIN].id = id;
    stream->halves[ORIGIN].is_open = id > 0;
    if (id < 0) {
        streams->turned_away = true;
        reset(streams, stream, GUEST, NGHTTP2_REFUSED_STREAM);
    }
}

static int on_begin_headers(nghttp2_session *peer, const nghttp2_frame *frame, void *arg)
{
    struct streams *streams = arg;
    if (side_of(streams, peer) != GUEST || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    /* Streams that the guest has reset count until the origin has been told. */
    if (streams->count >= 2 * STREAMS_MAX) {
        nghttp2_submit_rst_stream(peer, 0, frame->hd.stream_id, NGHTTP2_REFUSED_STREAM);
        return 0;
    }
    struct stream *stream = xcalloc(1, sizeof(*stream));
    stream->halves[GUEST] = (struct half){.id = frame->hd.stream_id, .is_open = true};
    LIST_INSERT_HEAD(&streams->all, stream, link);
    streams->count++;
    streams->session->held_bytes += STREAM_STATE_BYTES;
    nghttp2_session_set_stream_user_data(peer, frame->hd.stream_id, stream);
    return 0;
}

static int on_header(nghttp2_session *peer, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                     void *arg)
{
    struct streams *streams = arg;
    struct stream *stream = stream_of(peer, frame->hd.stream_id);
    if (!stream || frame->hd.type != NGHTTP2_HEADERS)
        return 0;
    enum side side = side_of(streams, peer);
    struct half *half = &stream->halves[side];
    if (half->is_ours)
        return 0;
    if ((half->has_head && text_equal((const char *)name, "host")) ||
        !fields_add(&half->fields, (const char *)name, (const char *)value, flags)) {
        if (side == GUEST)
            report_malformed(streams, "its fields are too long, or a trailer names a host");
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    stream->field_bytes += name_length + value_length;
    streams->session->held_bytes += name_length + value_length;
    return 0;
}

static void wake_reader(struct streams *streams, struct stream *stream, enum side to)
{
    if (stream->halves[to].is_open)
        nghttp2_session_resume_data(streams->peers[to], stream->halves[to].id);
}

static int on_frame(nghttp2_session *peer, const nghttp2_frame *frame, void *arg)
{
    struct streams *streams = arg;
    struct stream *stream = stream_of(peer, frame->hd.stream_id);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    enum side side = side_of(streams, peer);
    struct half *half = &stream->halves[side];
    if (half->is_ours)
        return 0;
    half->ended = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (side == ORIGIN && stream->injection &&
        !screen_reply(streams, stream, frame->hd.type == NGHTTP2_HEADERS))
        return 0;
    if (half->has_head || frame->hd.type == NGHTTP2_DATA) {
        wake_reader(streams, stream, !side);
    } else if (side == ORIGIN) {
        respond(streams, stream);
    } else {
        half->has_head = true;
        pass_request(streams, stream);
        fields_free(&half->fields);
    }
    return coro_is_canceled() ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_content(nghttp2_session *peer, UNUSED uint8_t flags, int32_t id, const uint8_t *data,
                      size_t length, void *arg)
{
    struct streams *streams = arg;
    struct stream *stream = stream_of(peer, id);
    enum side side = side_of(streams, peer);
    if (!stream || !stream->halves[!side].is_open || stream->halves[side].is_ours) {
        nghttp2_session_consume(peer, id, length);
        return 0;
    }
    if (side == ORIGIN && stream->injection)
        hold_masked(streams, stream, data, length);
    else
        hold(streams, &stream->halves[side], data, length);
    wake_reader(streams, stream, !side);
    return 0;
}

/* Once the guest has a whole reply and the origin has gone, the rest of the request is unwanted. */
static void cut_request_short(struct streams *streams, struct stream *stream)
{
    if (!stream->halves[ORIGIN].is_open && !stream->halves[GUEST].ended)
        reset(streams, stream, GUEST, NGHTTP2_NO_ERROR);
}

static void close_half(struct streams *streams, struct stream *stream, enum side side,
                       uint32_t code)
{
    stream->halves[side].is_open = false;
    if (!stream->halves[!side].is_open) {
        stream_free(streams, stream);
        return;
    }
    drop_content(streams, stream, !side);
    if (!stream->halves[side].ended)
        reset(streams, stream, !side, code ?: NGHTTP2_CANCEL);
    else if (side == GUEST && (code || !stream->halves[ORIGIN].ended))
        reset(streams, stream, ORIGIN, NGHTTP2_CANCEL);
    else if (side == ORIGIN && nghttp2_session_get_stream_local_close(
                                   streams->peers[GUEST], stream->halves[GUEST].id) == 1)
        cut_request_short(streams, stream);
}

static int on_stream_close(nghttp2_session *peer, int32_t id, uint32_t code, void *arg)
{
    struct stream *stream = stream_of(peer, id);
    if (stream)
        close_half(arg, stream, side_of(arg, peer), code);
    return 0;
}

static int on_frame_sent(nghttp2_session *peer, const nghttp2_frame *frame, void *arg)
{
    struct stream *stream = stream_of(peer, frame->hd.stream_id);
    if (stream && side_of(arg, peer) == GUEST && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) &&
        (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA))
        cut_request_short(arg, stream);
    return 0;
}

/* nghttp2 closes the stream of a request that it could not send, but not of other fields. */
static int on_frame_not_sent(nghttp2_session *peer, const nghttp2_frame *frame, UNUSED int problem,
                             UNUSED void *arg)
{
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat != NGHTTP2_HCAT_REQUEST &&
        stream_of(peer, frame->hd.stream_id))
        nghttp2_submit_rst_stream(peer, 0, frame->hd.stream_id, NGHTTP2_INTERNAL_ERROR);
    return 0;
}

static int on_invalid_frame(nghttp2_session *peer, UNUSED const nghttp2_frame *frame, int problem,
                            void *arg)
{
    if (side_of(arg, peer) == GUEST && problem != NGHTTP2_ERR_REFUSED_STREAM)
        report_malformed(arg, nghttp2_strerror(problem));
    return 0;
}

static void greet(nghttp2_session *peer, enum side side)
{
    const nghttp2_settings_entry entries[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, (uint32_t)stream_window_bytes[side]},
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, STREAMS_MAX},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, FIELDS_BYTES_MAX},
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    if (nghttp2_submit_settings(peer, 0, entries, ARRAY_LEN(entries) - (side == GUEST)) < 0 ||
        nghttp2_session_set_local_window_size(
            peer, 0, 0, WINDOWS_PER_CONNECTION * stream_window_bytes[side]) < 0)
        abort();
}

void streams_open(struct streams *streams, struct session *session)
{
    *streams = (struct streams){.session = session};
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *options;
    if (nghttp2_session_callbacks_new(&callbacks) < 0 || nghttp2_option_new(&options) < 0)
        abort();
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_content);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, on_frame_not_sent);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    nghttp2_option_set_max_send_header_block_length(options, 2 * FIELDS_BYTES_MAX);
    if (nghttp2_session_server_new2(&streams->peers[GUEST], callbacks, streams, options) < 0 ||
        nghttp2_session_client_new2(&streams->peers[ORIGIN], callbacks, streams, options) < 0)
        abort();
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    greet(streams->peers[GUEST], GUEST);
    greet(streams->peers[ORIGIN], ORIGIN);
}

void streams_close(struct streams *streams)
{
    for (struct stream *stream = LIST_FIRST(&streams->all), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        stream_free(streams, stream);
    }
    nghttp2_session_del(streams->peers[GUEST]);
    nghttp2_session_del(streams->peers[ORIGIN]);
}

bool streams_are_draining(const struct streams *streams)
{
    const struct stream *stream;
    LIST_FOREACH(stream, &streams->all, link)
        if (stream->halves[ORIGIN].is_open)
            return false;
    return streams->count > 0;
}

void streams_lose_origin(struct streams *streams)
{
    for (struct stream *stream = LIST_FIRST(&streams->all), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        if (stream->halves[ORIGIN].is_open)
            close_half(streams, stream, ORIGIN, NGHTTP2_INTERNAL_ERROR);
    }
}
