/* Responses that are not sent at once: a body in pieces, or another protocol.
 *
 * No deadline covers the whole. A client fails only by taking nothing for write_timeout_ms. */
#pragma once

#include "http/server.h"

#define HTTP_LENGTH_UNKNOWN (-1)

/* Takes the place of http_respond(). An unknown length is sent in chunks. The head goes out with
 * the first http_write(), and the response ends when the handler returns. It is cut short, so that
 * the client can tell, if the handler was canceled or has sent less than `length`. A request's body
 * that was begun can still be read, from another coroutine too. Does not yield. */
void http_start(struct http_exchange *exchange, int status, const char *content_type,
                int64_t length);

/* Sends a piece; an empty one sends just the head. For HEAD, 204 and 304 the bytes are dropped.
 * Yields. Fails with ERR_CLOSED, ERR_TIMEOUT or ERR_CANCELED, and with ERR_TOO_LARGE beyond the
 * length, for good. */
int http_write(struct http_exchange *exchange, const void *data, size_t length, struct error *err);

/* Cuts the response short. Does not yield. */
void http_abort(struct http_exchange *exchange);

/* From now on the calling coroutine, which must be the handler's, is canceled if the client closes
 * its side. It reads nothing, and costs a descriptor. */
void http_cancel_on_close(struct http_exchange *exchange);

/* Sends 101 with the added headers and "Connection: Upgrade", and returns the socket, for its
 * options. It is closed when the handler returns. What the client has sent already is appended to
 * *early. Yields. */
int http_upgrade(struct http_exchange *exchange, struct buf *early, struct error *err);

/* The bytes after an upgrade, with no deadline. One coroutine may read while another writes. The
 * first appends to *out, which needs no room while it waits, and returns the count, or 0 at the
 * end. */
ssize_t http_upgraded_read(struct http_exchange *exchange, struct buf *out, struct error *err);
int http_upgraded_write(struct http_exchange *exchange, const void *data, size_t length,
                        struct error *err);
