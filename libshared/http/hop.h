/* What servers and proxies share in writing a message for its next hop. It does no I/O. */
#pragma once

#include "http/parser.h"

/* Whether a value lists the item between its commas, in any case. */
bool hop_value_lists(const char *value, const char *item);
/* Whether any field of this name does. */
bool hop_lists(const struct http_head *head, const char *name, const char *item);
/* Whether a field of this message ends at the proxy, or frames its body. */
bool hop_ends_field(const struct http_head *head, const char *name);
/* Whether a request is a WebSocket handshake. */
bool hop_wants_websocket(const struct http_head *head);

/* "" for a status that we never give ourselves. */
const char *hop_status_phrase(int status);
void hop_add_field(struct buf *out, const char *name, const char *value);
/* Appends the field that frames a request's body as it came, if it has one. */
void hop_add_framing(struct buf *out, const struct http_head *head);
