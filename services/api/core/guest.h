/* Calls that need a sandbox's guest, and go through its node. */
#pragma once

#include "base/message.h"
#include "core/core.h"
#include "node.pb-c.h"

/* Counts as access: it wakes a sandbox whose rules say so, and waits up to SPACE_API_ATTACH_WAIT_S
 * for one that is on its way. Fails with ERR_CONFLICT if it will not run, and with ERR_UNAVAILABLE
 * if it does not yet or cannot be reached. `ret` is as for rpc_call(). */
int guest_call(const char *org_id, const char *sandbox_id, const char *method, const void *request,
               void *ret, struct error *err);

/* One try at the sandbox's node. It fails as rpc_call() does. */
typedef int guest_attempt(struct rpc_channel *node, void *arg, struct error *err);

/* Like guest_call(), for any use of the node. */
int guest_reach(const char *org_id, const char *sandbox_id, guest_attempt *attempt, void *arg,
                struct error *err);
/* No access: it wakes nothing, and fails with ERR_CONFLICT unless the sandbox runs now. */
int guest_reach_now(const char *org_id, const char *sandbox_id, guest_attempt *attempt, void *arg,
                    struct error *err);

struct guest_stats {
    Node__Stats *message; /* with `usage`, whose numbers are the guest's word */
    int64_t vcpus;
    bool may_return; /* set after a failure too: whether its processes are still there */
};

/* Watching is no access: this wakes nothing and waits for nothing. The caller frees ret->message.
 */
int guest_read_stats(const char *org_id, const char *sandbox_id, struct guest_stats *ret,
                     struct error *err);
