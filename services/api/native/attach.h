/* What /events and /attach hand a session to, once its token has been checked.
 *
 * Each runs in a coroutine of its own, which is canceled when the session is revoked, the client
 * goes or says `close`, or the api stops. The caller counts the stream against the limit, and sends
 * the ending: after a failure an HTTP error or `error` and `closed`, and after success `closed`
 * with "backend_closed". */
#pragma once

#include "core/grant.h"
#include "native/outlet.h"

/* Calls outlet_add_attached() when it is ready. A WebSocket's frames are read and answered for it.
 * last_event_id is 0 for none. */
int attach_watch(struct outlet *outlet, const struct grant *grant, int64_t last_event_id,
                 struct error *err);

/* For kinds `port` and `protocol`. It reads outlet->ws itself. */
int attach_port(struct outlet *outlet, const struct grant *grant, struct error *err);
