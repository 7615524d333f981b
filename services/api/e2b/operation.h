/* E2B's clients do not poll, so a call is answered once its operation has ended. They repeat a call
 * that is answered 429, 502, 503 or 504, so those are kept for when nothing was done. */
#pragma once

#include "core/action.h"
#include "e2b/call.h"

/* Takes what action_submit() or sandbox_create() has returned, and waits for the operation. */
int e2b_finish(const struct e2b_call *call, int submitted, struct accepted *accepted,
               struct error *err);
/* Runs a verb on the call's sandbox, to its end. `args` and `ret` may be NULL. With `ret` the
 * request's Idempotency-Key counts, and *ret is to be freed whatever the result. */
int e2b_act(const struct e2b_call *call, const char *verb, const json_t *args, struct accepted *ret,
            struct error *err);
