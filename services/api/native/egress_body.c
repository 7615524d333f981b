/* The bodies that speak of the network (native/body.h). */
#include "base/text.h"
#include "dialect/shape.h"
#include "native/body.h"
#include "native/lifecycle.h"

/* These and the largest policy must fit one gRPC message of 4 MiB, or a policy could keep them out.
 */
#define DENY_MAX_BYTES MIB(1)

static int blame(struct error *err, const char *reason)
{
    return error_reason(err, ERR_INVALID, reason, "`%s`: %s", text_after(reason, REASON_FIELD("")),
                        err->message);
}

int body_network_policy(json_t *policy, json_t **ret, struct error *err)
{
    return policy_normalize(policy, ret, err) < 0 ? blame(err, REASON_FIELD("network_policy")) : 0;
}

int body_egress_check(json_t *body, struct attempt *ret, struct error *err)
{
    json_t *url = NULL;
    if (shape_unpack(body, MEMBERS({"url", JSON_STRING, true, &url}), err) < 0)
        return ERR_INVALID;
    return explain_parse_url(json_string_value(url), ret, err) < 0 ? blame(err, REASON_FIELD("url"))
                                                                   : 0;
}

int body_egress_deny(json_t *body, json_t **ret, struct error *err)
{
    json_t *rules = NULL;
    if (shape_unpack_strictly(body, MEMBERS({"rules", JSON_ARRAY, true, &rules}), err) < 0)
        return ERR_INVALID;
    if (json_dumpb(rules, NULL, 0, JSON_COMPACT) > DENY_MAX_BYTES)
        return error_reason(err, ERR_INVALID, REASON_FIELD("rules"), "`rules` is over %zu bytes",
                            DENY_MAX_BYTES);
    return policy_normalize_rules(rules, ret, err) < 0 ? blame(err, REASON_FIELD("rules")) : 0;
}

int body_template_defaults(json_t *body, json_t **ret, struct error *err)
{
    json_t *policy = NULL, *rules = NULL;
    if (shape_unpack_strictly(body,
                              MEMBERS({"network_policy", JSON_OBJECT, false, &policy},
                                      {"default_auto_lifecycle", JSON_OBJECT, false, &rules},
                                      {"description", JSON_STRING, false, NULL}),
                              err) < 0)
        return ERR_INVALID;
    AUTO_JSON json_t *canonical = NULL, *lifecycle = NULL;
    if ((policy && body_network_policy(policy, &canonical, err) < 0) ||
        (rules && lifecycle_parse(rules, &lifecycle, err) < 0))
        return error_failure(err->code);

    /* Here null is not absent: it clears the default. */
    *ret = json_object();
    if (json_object_get(body, "network_policy"))
        json_object_update_new(*ret, json_pack("{s:O?}", "network_policy", canonical));
    if (json_object_get(body, "default_auto_lifecycle"))
        json_object_update_new(
            *ret, json_pack("{s:O?, s:O?}", "auto_lifecycle", rules, "lifecycle", lifecycle));
    return 0;
}

int body_rotate(json_t *body, bool *force, struct error *err)
{
    json_t *value = NULL;
    if (shape_unpack_strictly(body, MEMBERS({"force", JSON_TRUE, false, &value}), err) < 0)
        return ERR_INVALID;
    *force = json_is_true(value);
    return 0;
}
