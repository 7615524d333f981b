/* A response of server-sent events.
 *
 * From sse_start() until the handler returns, which ends the response, comments keep a quiet stream
 * alive, and the handler's coroutine is canceled if the client goes. Little is buffered, here or in
 * the kernel, so sending proceeds at the reader's pace. */
#pragma once

#include "http/server.h"

#define SSE_NO_ID (-1)

/* Takes the place of http_respond(). The head goes out with the first sse_flush(). */
void sse_start(struct http_exchange *exchange, int status);

/* Queues an event. Neither `type` nor `data` may hold CR or LF. Does not yield. */
void sse_add(struct http_exchange *exchange, const char *type, int64_t id, const char *data,
             size_t length);

/* Sends what is queued. Yields. Fails with ERR_CLOSED, ERR_TIMEOUT or ERR_CANCELED, for good. */
int sse_flush(struct http_exchange *exchange, struct error *err);
