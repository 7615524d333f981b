#include "native/fault.h"

#include "base/text.h"
#include "core/core.h"
#include "dialect/proxy.h"
#include "native/ids.h"

static void add_detail(json_t *details, const char *key, const char *value)
{
    json_array_append_new(details, json_pack("{s:s, s:o}", "key", key, "value", json_text(value)));
}

json_t *fault_wake_request(const char *sandbox_id, const char *state)
{
    if (!*sandbox_id || text_after(state, "delet") || text_equal(state, "failed") ||
        text_equal(state, "running"))
        return NULL;
    return json_sprintf("POST /v1/sandboxes/" SANDBOX_PREFIX "%s:%s", sandbox_id,
                        text_after(state, "stopp") ? "start" : "wake");
}

json_t *fault_details(const struct error *err, const char *sandbox_id)
{
    json_t *details = json_array();
    const char *field = text_after(err->reason, REASON_FIELD(""));
    const char *state = text_after(err->reason, REASON_STATE_PREFIX);
    if (err->code == ERR_UNSUPPORTED)
        add_detail(details, "reason", REASON_NOT_SUPPORTED);
    if (field) {
        add_detail(details, "field", field);
    } else if (text_equal(err->reason, REASON_NO_PATH)) {
        add_detail(details, "resource", "path");
    } else if (state) {
        add_detail(details, "reason", "sandbox_not_running");
        add_detail(details, "state", state);
        AUTO_JSON json_t *wake = fault_wake_request(sandbox_id, state);
        if (wake)
            add_detail(details, "wake", json_string_value(wake));
    } else if (*err->reason && !text_after(err->reason, "status=")) {
        add_detail(details, "reason", err->reason);
    }
    return details;
}

json_t *fault_render(const struct fault *fault, const struct error *err, const char *sandbox_id)
{
    AUTO_JSON json_t *details = fault_details(err, sandbox_id);
    return json_pack("{s:s, s:o, s:b, s:O*}", "code", fault->code, "message",
                     json_text(fault->message), "retryable", fault->retryable, "details",
                     json_array_size(details) > 0 ? details : NULL);
}

bool fault_is_ours(const struct fault *fault, const struct error *err)
{
    return fault->status == 500 ||
           (fault->status == 502 && !text_equal(err->reason, REASON_PORT_UNREACHABLE) &&
            !text_equal(err->reason, REASON_BAD_REPLY));
}

const char *fault_operation_code(const char *name)
{
    switch (error_from_name(name)) {
    case ERR_INVALID:
        return "invalid_request";
    case ERR_NOT_FOUND:
        return "not_found";
    case ERR_CONFLICT:
        return "conflict";
    case ERR_PRECONDITION:
        return "failed_precondition";
    case ERR_CAPACITY:
        return "capacity_unavailable";
    default:
        return "operation_failed";
    }
}
