/* wslay checks frames, unmasks them and validates UTF-8. Messages are put together here, since it
 * would allocate for each fragment, however small. A close is noted here too, since it takes code
 * 1012 for a malformed frame. */
#include "http/ws_codec.h"

#include "base/id.h"
#include "base/text.h"
#include "crypto/base64.h"

#include <openssl/sha.h>
#include <string.h>
#include <sys/queue.h>
#include <wslay/wslay.h>

struct message {
    enum ws_type type;
    struct buf data;
    STAILQ_ENTRY(message) link;
};

struct ws_codec {
    wslay_event_context_ptr wslay;
    size_t message_max_bytes;
    const uint8_t *input; /* during ws_codec_feed() */
    size_t input_length;
    bool in_control_frame;
    bool has_close;
    bool is_too_large;
    struct buf partial;
    STAILQ_HEAD(, message) messages;
    struct buf output;
};

void ws_accept_key(const char *key, char out[WS_ACCEPT_SIZE])
{
    AUTO_FREE char *salted = xasprintf("%s258EAFA5-E914-47DA-95CA-C5AB0DC85B11", key);
    unsigned char digest[SHA_DIGEST_LENGTH];
    SHA1((const unsigned char *)salted, strlen(salted), digest);
    AUTO_BUF struct buf text = {0};
    base64_encode(&text, digest, sizeof(digest));
    text_copy(out, WS_ACCEPT_SIZE, buf_text(&text));
}

static ssize_t on_recv(wslay_event_context_ptr wslay, uint8_t *out, size_t size, UNUSED int flags,
                       void *arg)
{
    struct ws_codec *codec = arg;
    size_t length = MIN(size, codec->input_length);
    if (length == 0) {
        wslay_event_set_error(wslay, WSLAY_ERR_WOULDBLOCK);
        return -1;
    }
    memcpy(out, codec->input, length);
    codec->input += length;
    codec->input_length -= length;
    return (ssize_t)length;
}

static ssize_t on_send(UNUSED wslay_event_context_ptr wslay, const uint8_t *data, size_t length,
                       UNUSED int flags, void *arg)
{
    struct ws_codec *codec = arg;
    buf_append(&codec->output, data, length);
    return (ssize_t)length;
}

static int on_mask(UNUSED wslay_event_context_ptr wslay, uint8_t *out, size_t length,
                   UNUSED void *arg)
{
    random_bytes(out, length);
    return 0;
}

static void on_frame(wslay_event_context_ptr wslay,
                     const struct wslay_event_on_frame_recv_start_arg *frame, void *arg)
{
    struct ws_codec *codec = arg;
    codec->in_control_frame = wslay_is_ctrl_frame(frame->opcode);
    codec->has_close = frame->opcode == WSLAY_CONNECTION_CLOSE;
    if (codec->in_control_frame ||
        frame->payload_length <= codec->message_max_bytes - codec->partial.length)
        return;
    codec->is_too_large = true;
    wslay_event_queue_close(wslay, WS_CLOSE_TOO_LARGE, NULL, 0);
    wslay_event_shutdown_read(wslay);
}

static void on_chunk(UNUSED wslay_event_context_ptr wslay,
                     const struct wslay_event_on_frame_recv_chunk_arg *chunk, void *arg)
{
    struct ws_codec *codec = arg;
    if (!codec->in_control_frame && !codec->is_too_large && chunk->data_length > 0)
        buf_append(&codec->partial, chunk->data, chunk->data_length);
}

static void on_message(UNUSED wslay_event_context_ptr wslay,
                       const struct wslay_event_on_msg_recv_arg *whole, void *arg)
{
    struct ws_codec *codec = arg;
    if (wslay_is_ctrl_frame(whole->opcode) || codec->is_too_large)
        return;
    struct message *message = xmalloc(sizeof(*message));
    message->type = whole->opcode == WSLAY_TEXT_FRAME ? WS_TEXT : WS_BINARY;
    message->data = codec->partial;
    codec->partial = (struct buf){0};
    STAILQ_INSERT_TAIL(&codec->messages, message, link);
}

struct ws_codec *ws_codec_new(bool is_client, size_t message_max_bytes)
{
    static const struct wslay_event_callbacks callbacks = {
        .recv_callback = on_recv,
        .send_callback = on_send,
        .genmask_callback = on_mask,
        .on_frame_recv_start_callback = on_frame,
        .on_frame_recv_chunk_callback = on_chunk,
        .on_msg_recv_callback = on_message,
    };
    struct ws_codec *codec = xcalloc(1, sizeof(*codec));
    codec->message_max_bytes = message_max_bytes;
    STAILQ_INIT(&codec->messages);
    if ((is_client ? wslay_event_context_client_init
                   : wslay_event_context_server_init)(&codec->wslay, &callbacks, codec) != 0)
        abort();
    wslay_event_config_set_no_buffering(codec->wslay, 1);
    wslay_event_config_set_max_recv_msg_length(codec->wslay, UINT64_MAX);
    return codec;
}

void ws_codec_free(struct ws_codec *codec)
{
    if (!codec)
        return;
    struct error err;
    while (ws_codec_next(codec, &codec->partial, &err) > 0)
        continue;
    wslay_event_context_free(codec->wslay);
    buf_free(&codec->partial);
    buf_free(&codec->output);
    free(codec);
}

void ws_codec_feed(struct ws_codec *codec, const void *data, size_t length)
{
    codec->input = data;
    codec->input_length = length;
    while (codec->input_length > 0 && wslay_event_want_read(codec->wslay))
        if (wslay_event_recv(codec->wslay) != 0)
            wslay_event_shutdown_read(codec->wslay);
    codec->input = NULL;
    codec->input_length = 0;
    wslay_event_send(codec->wslay);
}

int ws_codec_next(struct ws_codec *codec, struct buf *out, struct error *err)
{
    AUTO_FREE struct message *message = STAILQ_FIRST(&codec->messages);
    if (message) {
        STAILQ_REMOVE_HEAD(&codec->messages, link);
        buf_free(out);
        *out = message->data;
        return (int)message->type;
    }
    if (codec->is_too_large)
        return error_set(err, ERR_TOO_LARGE, "a WebSocket message is over %zu bytes",
                         codec->message_max_bytes);
    if (codec->has_close && !wslay_event_want_read(codec->wslay))
        return error_set(err, ERR_CLOSED, "the WebSocket was closed");
    if (!wslay_event_want_read(codec->wslay))
        return error_set(err, ERR_PROTOCOL, "a WebSocket frame is malformed");
    return 0;
}

static void add_frame(struct ws_codec *codec, uint8_t opcode, const void *data, size_t length)
{
    struct wslay_event_msg message = {opcode, data, length};
    if (wslay_event_queue_msg(codec->wslay, &message) == WSLAY_ERR_NOMEM)
        abort();
    wslay_event_send(codec->wslay);
}

void ws_codec_add(struct ws_codec *codec, enum ws_type type, const void *data, size_t length)
{
    add_frame(codec, type == WS_TEXT ? WSLAY_TEXT_FRAME : WSLAY_BINARY_FRAME, data, length);
}

void ws_codec_ping(struct ws_codec *codec)
{
    add_frame(codec, WSLAY_PING, NULL, 0);
}

void ws_codec_close(struct ws_codec *codec, int code)
{
    wslay_event_queue_close(codec->wslay, (uint16_t)code, NULL, 0);
    wslay_event_send(codec->wslay);
}

struct buf *ws_codec_output(struct ws_codec *codec)
{
    return &codec->output;
}
