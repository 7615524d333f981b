#include "base/text.h"
#include "e2b/routes/process.h"

/* Anyone who knows a sandbox's id may ask. Only its token makes that an access, which may wake it.
 */
int envd_health(struct e2b_call *call, struct error *err)
{
    if (e2b_target_authenticate(call, err) == 0)
        return e2b_target_reach(call, NULL, err) ?: e2b_reply(call, NULL);
    if (!call->target.is_named || e2b_target_find(call, NULL, err) < 0)
        return error_failure(err->code);
    const char *readiness = db_text(call->target.row, 0, "readiness");
    bool will_answer = call->target.is_running || text_equal(readiness, "coming");
    return will_answer ? e2b_reply(call, NULL) : e2b_target_gone(err);
}
