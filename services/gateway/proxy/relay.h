/* Bytes that are passed on as they are. */
#pragma once

#include "proxy/mask.h"
#include "proxy/session.h"

/* Moves what `from` has read, and its end, if `to` has room. Returns how many bytes. */
size_t relay_step(struct wire *from, struct wire *to);
/* Relays both ways, starting with what has been read, until both have ended. Yields. */
void relay_serve(struct session *session);
/* The same for a WebSocket, with the origin's messages masked unless `mask` is NULL. */
void relay_serve_masked(struct session *session, struct mask *mask);
