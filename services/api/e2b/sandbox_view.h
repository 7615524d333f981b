/* Sandboxes as E2B's clients see them: running, paused, or not at all. */
#pragma once

#include "core/sandbox.h"
#include "e2b/call.h"

/* The core's states, for a sandbox_filter. One that has failed counts only if it was to be kept. */
#define E2B_RUNNING_STATES "creating,starting,running,resuming,restoring,"
#define E2B_PAUSED_STATES "pausing,paused,suspending,suspended,stopping,stopped,failed,"

/* Fails with ERR_NOT_FOUND also for one that is being deleted, or has failed and was not to be
 * kept. */
int e2b_sandbox_get(const struct e2b_call *call, const char *id, PGresult **ret, struct error *err);
/* Does not yield. */
bool e2b_sandbox_is_paused(const struct sandbox *sandbox);

/* What a client makes a handle of, with its tokens. Does not yield. */
json_t *e2b_render_handle(const struct e2b_call *call, const struct sandbox *sandbox);
/* An item of a list; and the same with tokens, network and lifecycle. */
int e2b_render_listed(const struct sandbox *sandbox, json_t **ret, struct error *err);
int e2b_render_details(const struct e2b_call *call, const struct sandbox *sandbox, json_t **ret,
                       struct error *err);
