#include "e2b/operation.h"

#include "base/text.h"

#define WAIT_MS 600000

static int leave_open(struct error *err)
{
    return error_reason(err, ERR_UNAVAILABLE, REASON_STATUS(500),
                        "the request may or may not take effect: %s", err->message);
}

int e2b_finish(const struct e2b_call *call, int submitted, struct accepted *accepted,
               struct error *err)
{
    /* The commit may have been made. */
    if (submitted == ERR_UNAVAILABLE || submitted == ERR_CANCELED)
        return leave_open(err);
    if (submitted < 0)
        return submitted;
    int r = action_await(call->org_id, accepted, deadline_in(WAIT_MS), err);
    if (r < 0 && !accepted->finished)
        return leave_open(err);
    if (r < 0 && text_equal(err->reason, "deleted"))
        return error_set(err, ERR_NOT_FOUND, "the sandbox has been killed");
    /* Its message is as public as the native API makes it. */
    if (r < 0 && fault_from(err, PLANE_MANAGEMENT).status == 500)
        return error_reason(err, ERR_UNAVAILABLE, REASON_STATUS(500), "%s", err->message);
    return r;
}

int e2b_act(const struct e2b_call *call, const char *verb, const json_t *args, struct accepted *ret,
            struct error *err)
{
    AUTO_ACCEPTED struct accepted own = {0};
    struct idempotency idempotency = ret ? e2b_given_idempotency(call) : e2b_idempotency();
    struct accepted *accepted = ret ?: &own;
    int r = action_submit(call->org_id, call->sandbox_id, verb, args, &idempotency, accepted, err);
    return e2b_finish(call, r, accepted, err);
}
