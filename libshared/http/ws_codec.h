/* WebSocket framing (RFC 6455) for either end, by wslay. It does no I/O: bytes from the peer go in,
 * messages come out, and whatever is to be sent gathers in ws_codec_output(). Pings and the peer's
 * close are answered there too. */
#pragma once

#include "base/buf.h"

#define WS_ACCEPT_SIZE 29

enum ws_close_code {
    WS_CLOSE_NORMAL = 1000,
    WS_CLOSE_TOO_LARGE = 1009,
    WS_CLOSE_RESTART = 1012,
};

enum ws_type {
    WS_TEXT = 1,
    WS_BINARY = 2,
};

/* The Sec-WebSocket-Accept that answers a Sec-WebSocket-Key. */
void ws_accept_key(const char *key, char out[WS_ACCEPT_SIZE]);

struct ws_codec;

struct ws_codec *ws_codec_new(bool is_client, size_t message_max_bytes);
/* Accepts NULL. */
void ws_codec_free(struct ws_codec *codec);

void ws_codec_feed(struct ws_codec *codec, const void *data, size_t length);
/* Replaces *out by the next whole message, and returns its type, or 0 if more must be fed. After
 * the last one it fails: with ERR_CLOSED for the peer's close, ERR_TOO_LARGE or ERR_PROTOCOL. */
int ws_codec_next(struct ws_codec *codec, struct buf *out, struct error *err);

/* After a close, these do nothing. Text must be UTF-8. */
void ws_codec_add(struct ws_codec *codec, enum ws_type type, const void *data, size_t length);
void ws_codec_ping(struct ws_codec *codec);
void ws_codec_close(struct ws_codec *codec, int code);

/* The caller removes what it has sent. */
struct buf *ws_codec_output(struct ws_codec *codec);
