/* One HTTP request, passed to a server in a guest over a connection of its own. Bodies flow both
 * ways at once, each at its reader's pace, and a WebSocket's bytes pass unread. */
#pragma once

#include "core/tunnel.h"
#include "dialect/proxy_head.h"
#include "http/server.h"

#define REASON_BAD_REPLY "bad_reply"

/* Responds and returns 0, or fails without having responded: with ERR_PROTOCOL for a reply that is
 * no HTTP. A reply that breaks off later is cut short. Only the handler's coroutine may call it. */
int proxy_exchange(struct http_exchange *exchange, struct tunnel *tunnel,
                   const struct proxy_terms *terms, struct error *err);
