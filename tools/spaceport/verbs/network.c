#include "verbs/network.h"

#include "base/text.h"
#include "verbs/injection.h"
#include "verbs/request.h"
#include "verbs/rule.h"
#include "json/json.h"

#define PROFILE_NAME_MAX 255

static bool has_rules(const struct args *args)
{
    return args_get(args, OPTION_ALLOW) || args_get(args, OPTION_DENY) ||
           args_get(args, OPTION_NO_INTERCEPT) || args_get(args, OPTION_SECRET);
}

bool network_needs_present(const struct args *args)
{
    return has_rules(args) && !args_get(args, OPTION_NETWORK) && !args_get(args, OPTION_POLICY);
}

static json_t *policy_without_rules(const char *default_action)
{
    return json_pack("{s:{s:s}}", "egress", "default_action", default_action);
}

/* Leaves *ret alone if the sandbox needs no policy of its own. */
static int choose_base(const struct args *args, const json_t *present, json_t **ret,
                       struct error *err)
{
    const char *mode = args_get(args, OPTION_NETWORK);
    if (args_exclude(args, OPTION_NETWORK, OPTION_POLICY, err) < 0)
        return error_failure(err->code);
    if (args_get(args, OPTION_POLICY))
        return request_read_file(args, OPTION_POLICY, ret, err);

    if (!mode) {
        if (has_rules(args))
            *ret = json_deep_copy(present) ?: policy_without_rules("deny");
    } else if (text_equal(mode, "open")) {
        *ret = policy_without_rules("allow");
    } else if (text_equal(mode, "none")) {
        *ret = policy_without_rules("deny");
    } else if (!text_equal(mode, "default")) {
        return error_set(err, ERR_INVALID, "--network: '%s' is not open, none or default", mode);
    } else if (has_rules(args)) {
        return error_set(err, ERR_INVALID, "--network default cannot be combined with rules");
    }
    return 0;
}

static bool holds(const json_t *list, const json_t *rule)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), rule))
            return true;
    return false;
}

static int add_rules(json_t *parent, const char *key, const struct args *args,
                     enum option_id option, struct error *err)
{
    const struct words *rules = &args->options[option];
    for (size_t i = 0; i < rules->count; i++) {
        AUTO_JSON json_t *rule = NULL;
        if (rule_parse(rules->items[i], &rule, err) < 0)
            return error_wrap(err, "--%s", args_name(option));
        json_t *list = json_object_get(parent, key);
        if (!list || json_is_null(list))
            json_object_set_new(parent, key, json_array());
        list = json_object_get(parent, key);
        if (!holds(list, rule) && json_array_append(list, rule) < 0)
            return error_set(err, ERR_INVALID, "--%s: the policy has no list `%s` to add to",
                             args_name(option), key);
    }
    return 0;
}

int network_make_policy(const struct args *args, const json_t *present, json_t **ret,
                        struct error *err)
{
    AUTO_JSON json_t *policy = NULL;
    if (choose_base(args, present, &policy, err) < 0)
        return error_failure(err->code);
    json_t *egress = json_object_get(policy, "egress");
    if (add_rules(egress, "allow", args, OPTION_ALLOW, err) < 0 ||
        add_rules(egress, "deny", args, OPTION_DENY, err) < 0 ||
        add_rules(policy, "tls_interception_exemptions", args, OPTION_NO_INTERCEPT, err) < 0)
        return error_failure(err->code);
    *ret = take(&policy);
    return 0;
}

int network_add_secrets(struct client *client, const char *sandbox_id, const struct args *args,
                        json_t *policy, struct error *err)
{
    const struct words *secrets = &args->options[OPTION_SECRET];
    for (size_t i = 0; i < secrets->count; i++)
        if (injection_add(client, sandbox_id, secrets->items[i], policy, err) < 0)
            return error_wrap(err, "--secret");
    return 0;
}

static int add_profiles(const struct args *args, enum option_id option, char sign, struct buf *out,
                        struct error *err)
{
    const struct words *names = &args->options[option];
    for (size_t i = 0; i < names->count; i++) {
        if (!text_is_made_of(names->items[i], TEXT_LOWER TEXT_DIGITS "-", PROFILE_NAME_MAX))
            return error_set(err, ERR_INVALID, "--%s: '%s' is not made of a-z, 0-9 and '-'",
                             args_name(option), names->items[i]);
        buf_printf(out, "%s%c%s", out->length ? " " : "", sign, names->items[i]);
    }
    return 0;
}

int network_list_profiles(const struct args *args, struct buf *out, struct error *err)
{
    return add_profiles(args, OPTION_PROFILE, '+', out, err)
               ?: add_profiles(args, OPTION_NO_PROFILE, '-', out, err);
}
