/* Requests that change a sandbox. */
#include "core/idle.h"
#include "native/body.h"
#include "native/handlers.h"
#include "native/lifecycle.h"

int reply_accepted(struct call *call, const struct accepted *accepted)
{
    const char *snapshot_id = json_get_text(accepted->args, "snapshot_id");
    const json_t *children = json_object_get(accepted->args, "children");
    json_t *child_ids = children ? json_array() : NULL;
    for (size_t i = 0; i < json_array_size(children); i++)
        json_array_append_new(
            child_ids, id_json(SANDBOX_PREFIX, json_string_value(json_array_get(children, i))));
    return call_reply(
        call, json_pack("{s:o, s:o, s:o*, s:o*, s:o*}", "operation_id",
                        id_json(OPERATION_PREFIX, accepted->operation_id), "sandbox_id",
                        id_json(SANDBOX_PREFIX, accepted->sandbox_id), "sandbox_ids", child_ids,
                        "snapshot_id", snapshot_id ? id_json(SNAPSHOT_PREFIX, snapshot_id) : NULL,
                        "operation",
                        accepted->finished ? render_operation(accepted->finished, 0) : NULL));
}

int submit_action(struct call *call, struct error *err)
{
    const struct route *route = call->route;
    AUTO_JSON json_t *args = NULL;
    if (route->parse && route->parse(call->body, &args, err) < 0)
        return error_failure(err->code);
    /* These would settle a sandbox's network anew, with a part of it missing. */
    if ((text_equal(route->verb, "fork") || json_object_get(args, "network_policy")) &&
        network_check_profiles(call->org_id, call->sandbox_id, err) < 0)
        return error_failure(err->code);
    struct secret_holder holder = {.org_id = call->org_id, .sandbox_id = call->sandbox_id};
    if (network_check_credentials(holder, json_object_get(args, "network_policy"), err) < 0)
        return error_failure(err->code);
    struct idempotency idempotency = call_idempotency(call, json_incref(args));
    AUTO_ACCEPTED struct accepted accepted = {0};
    int r = action_submit(call->org_id, call->sandbox_id, route->verb, args, &idempotency,
                          &accepted, err);
    return r < 0 ? r : reply_accepted(call, &accepted);
}

int set_timeout(struct call *call, struct error *err)
{
    int64_t timeout_s = 0;
    int r = body_timeout(call->body, &timeout_s, err);
    if (r < 0)
        return r;
    struct idempotency idempotency =
        call_idempotency(call, json_pack("[I]", (json_int_t)timeout_s));
    AUTO_ROWS PGresult *rows = NULL;
    r = idle_set_timeout(call->org_id, call->sandbox_id, timeout_s, &idempotency, &rows, err);
    if (r < 0)
        return r;
    return call_reply(call, json_pack("{s:o, s:o, s:s?}", "sandbox_id",
                                      id_json(SANDBOX_PREFIX, call->sandbox_id), "idle_timeout",
                                      lifecycle_render_seconds(timeout_s), "expires_at",
                                      db_text(rows, 0, "expires_at")));
}
