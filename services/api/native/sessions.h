/* What the routes for sessions of all kinds share. */
#pragma once

#include "core/session.h"
#include "native/call.h"

/* Of its ids, such as "term_". */
const char *session_prefix(enum session_kind kind);
/* What the prefix of the path's {session_id} says; without one, SESSION_PROCESS. */
enum session_kind call_session_kind(const struct call *call);

/* Makes a session without a process in the path's sandbox, under the call's Idempotency-Key, and
 * responds with it. Takes `target`, an object that its grants will have. Its `port`, `protocol` and
 * `path` show as target_port, target_protocol and target_path. */
int reply_new_session(struct call *call, enum session_kind kind, json_t *target, struct error *err);
