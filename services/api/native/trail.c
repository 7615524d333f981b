#include "native/trail.h"

#include "base/log.h"

static bool is_admin_change(const struct route *route)
{
    return route->access == ACCESS_ADMIN && !text_equal(route->method, "GET");
}

static int record(const struct call *call, const char *outcome, const char *reason, json_t *body,
                  struct error *err)
{
    const struct route *route = call->route;
    AUTO_FREE char *by_name = xasprintf("request.%s", route->name);
    AUTO_JSON json_t *details =
        json_pack("{s:s, s:s, s:O*}", "method", route->method, "route", route->path, "body", body);
    struct audit_event event = {.action = route->action ?: by_name,
                                .outcome = outcome,
                                .reason = reason,
                                .target_id = *call->id ? call->id : call->path_org_id,
                                .sandbox_id = call->sandbox_id,
                                .details = details};
    struct actor actor = call_actor(call);
    return audit_record(NULL, &actor, &event, err);
}

int trail_begin(struct call *call, struct error *err)
{
    const struct route *route = call->route;
    call->is_admitted = true;
    if (!is_admin_change(route) || route->audits_itself)
        return 0;
    /* Rules are no secret. Another body may hold one. */
    int r = record(call, "requested", NULL, route->takes_rules ? call->body : NULL, err);
    call->owes_outcome = r == 0;
    return r;
}

static bool is_refused(const struct call *call, const struct error *failure)
{
    /* What a sandbox's own routes refuse, such as a file, is the guest's doing. */
    if (!failure || !call->org_id || (call->is_admitted && *call->sandbox_id))
        return false;
    return failure->code == ERR_FORBIDDEN ||
           (failure->code == ERR_NOT_FOUND && *call->path_org_id &&
            !text_equal(call->path_org_id, call->org_id));
}

void trail_end(struct call *call, const struct error *failure)
{
    bool is_refusal = is_refused(call, failure);
    if (!call->owes_outcome && !is_refusal)
        return;
    call->owes_outcome = false;
    const char *outcome = is_refusal ? "refused" : failure ? "failed" : "ok";
    struct error err;
    if (record(call, outcome, failure ? error_name(failure->code) : NULL, NULL, &err) < 0)
        log_warn("cannot write to the audit log", LOG_TEXT("request_id", call->request_id),
                 LOG_TEXT("outcome", outcome), LOG_ERROR(&err));
}
