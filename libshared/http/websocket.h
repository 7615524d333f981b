/* The server's end of a WebSocket. One coroutine may read while any others send. End them all, then
 * call websocket_close(), before the handler returns. */
#pragma once

#include "http/server.h"
#include "http/ws_codec.h"

struct websocket;

/* Takes the place of http_respond(), unless it fails with ERR_INVALID: the request is no
 * well-formed handshake. `protocol` is one of those that the client offered, or NULL. Yields. */
int websocket_accept(struct http_exchange *exchange, const char *protocol, size_t message_max_bytes,
                     struct websocket **ret, struct error *err);

/* Replaces *out by the next message, and returns its ws_type. Meanwhile it sends what is queued,
 * answers pings, and sends its own when all is quiet. Yields. It can be called again after
 * ERR_TIMEOUT. Also fails with ERR_CLOSED, ERR_TOO_LARGE, ERR_PROTOCOL and ERR_CANCELED. */
int websocket_read(struct websocket *ws, struct buf *out, int64_t deadline, struct error *err);
/* For a reader that has no room for more: reads nothing, and pings, so that a client that has gone
 * shows, as ERR_CLOSED. Call it every so often. Does not yield. */
int websocket_probe(struct websocket *ws, struct error *err);

/* Queues a message. Does not yield. */
void websocket_add(struct websocket *ws, enum ws_type type, const void *data, size_t length);
/* Sends what is queued, at the client's pace. Yields. Fails with ERR_CLOSED or ERR_TIMEOUT for
 * good. After ERR_CANCELED, what is left stays queued. */
int websocket_flush(struct websocket *ws, struct error *err);

/* Sends what is queued and a close, waiting a little even if canceled, and frees it. Accepts NULL.
 */
void websocket_close(struct websocket *ws, int code);
