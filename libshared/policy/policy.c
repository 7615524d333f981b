#include "policy/document.h"
#include "policy/platform.h"

#include "base/text.h"

#include <string.h>

#define HTTP_PORT 80
#define HTTPS_PORT 443
#define PORTS 65536
/* Bounds the time that a policy of thousands of denied ports can take from other sandboxes. */
#define LOOKUP_STRETCHES_MAX 256

/* The policy's own allows and exemptions, or those of a profile. */
struct grantor {
    const struct index *allow, *exemptions;
};

struct policy {
    const struct platform *platform;
    bool default_allow, allow_wins;
    enum interception interception;
    struct index *tenant_deny, *deny, *allow, *allow_paths, *exemptions;
    struct credentials *credentials;
    size_t grantor_count;
    struct grantor grantors[];
};

static const struct match default_deny = {.description = "egress.default_action deny"};

static int check_profiles(const json_t *names, struct error *err)
{
    bool valid = !names || json_is_array(names);
    for (size_t i = 0; i < json_array_size(names); i++)
        valid &= json_is_string(json_array_get(names, i));
    return valid ? 0 : error_set(err, ERR_INVALID, "profiles: expected an array of names");
}

int policy_compile(const struct platform *platform, const char *text, struct policy **ret,
                   struct error *err)
{
    /* A field that a later version adds may well be a deny, so none is ignored. */
    static const char *const known[] = {"policy", "profiles", "tenant_deny", NULL};
    AUTO_JSON json_t *input = NULL;
    if (text[0] && (json_parse(text, strlen(text), &input, err) < 0 ||
                    check_members(input, "", known, err) < 0))
        return ERR_INVALID;

    AUTO(document_free) struct document document = {0};
    AUTO_RULES struct rules tenant_deny = {0};
    const json_t *own = member_of(input, "policy"), *profiles = member_of(input, "profiles");
    if ((own && document_read(own, &document, err) < 0) || check_profiles(profiles, err) < 0 ||
        rules_from_json(member_of(input, "tenant_deny"), "tenant_deny", 0, &tenant_deny, err) < 0)
        return ERR_INVALID;

    struct policy *policy =
        xcalloc(1, sizeof(*policy) + (1 + json_array_size(profiles)) * sizeof(struct grantor));
    policy->platform = platform;
    policy->default_allow = document.default_allow;
    policy->allow_wins = document.allow_wins;
    policy->interception = document.interception;
    policy->tenant_deny = index_new(&tenant_deny, "tenant_deny");
    policy->deny = index_new(&document.deny, "egress.deny");
    policy->allow = index_new(&document.allow, "egress.allow");
    policy->allow_paths = index_new_for_paths(&document.allow, "egress.allow");
    policy->exemptions = index_new(&document.exemptions, "tls_interception_exemptions");
    policy->credentials = take(&document.credentials);

    policy->grantors[policy->grantor_count++] = (struct grantor){policy->allow, policy->exemptions};
    for (size_t i = 0; i < json_array_size(profiles); i++) {
        const char *name = json_string_value(json_array_get(profiles, i));
        const struct profile *profile = platform_find_profile(platform, name);
        if (profile)
            policy->grantors[policy->grantor_count++] =
                (struct grantor){profile->allow, profile->exemptions};
    }
    *ret = policy;
    return 0;
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    index_free(policy->tenant_deny);
    index_free(policy->deny);
    index_free(policy->allow);
    index_free(policy->allow_paths);
    index_free(policy->exemptions);
    credentials_release(&policy->credentials);
    free(policy);
}

struct credentials *policy_credentials(const struct policy *policy)
{
    return policy->credentials;
}

static void rule_on(struct verdict *ret, enum grant grant, const char *reason,
                    const struct match *match)
{
    ret->allowed = grant != GRANT_NONE;
    ret->grant = grant;
    ret->intercept = false;
    ret->opaque = ret->allowed && !match->path_prefix;
    ret->reason = reason;
    ret->by_wildcard = match->wildcard;
    ret->by_path = match->path_prefix;
    ret->path_prefix = match->path_prefix;
    memcpy(ret->rule, match->description, strlen(match->description) + 1);
}

static bool refuse_address(const struct platform *platform, struct query *query,
                           struct verdict *ret)
{
    static const struct match blocked = {.description = "platform: never dialled"};
    static const struct match unlisted = {.description =
                                              "platform: not in SPACE_GATEWAY_PRIVATE_CIDRS"};
    enum ip_class class = query->address ? ip_classify(query->address) : IP_PUBLIC;
    if (class == IP_BLOCKED)
        rule_on(ret, GRANT_NONE, "blocked_address", &blocked);
    else if (class == IP_PRIVATE && !index_find_address(platform->private_ranges, query))
        rule_on(ret, GRANT_NONE, "private_address", &unlisted);
    else
        return false;
    return true;
}

static bool refuse_by_rule(const struct index *denies, const char *reason, struct query *query,
                           struct verdict *ret)
{
    const struct match *match = index_find(denies, query);
    if (match)
        rule_on(ret, GRANT_NONE, reason, match);
    return match;
}

/* A rule that lists the port gives more than one that does not, wherever it stands. */
static const struct match *find_allow(const struct policy *policy, struct query *query,
                                      const struct match *(*find)(const struct index *,
                                                                  struct query *))
{
    const struct match *first = NULL;
    for (size_t i = 0; i < policy->grantor_count; i++) {
        const struct match *match = find(policy->grantors[i].allow, query);
        if (match && match->lists_ports)
            return match;
        first = first ?: match;
    }
    return first;
}

static bool overrides_denies(const struct policy *policy, struct query *query)
{
    return policy->allow_wins &&
           ((query->transport == TRANSPORT_TCP && index_find_name(policy->allow, query)) ||
            index_find_address(policy->allow, query));
}

static void decide(const struct policy *policy, struct query *query, struct verdict *ret)
{
    static const struct match allow = {.description = "egress.default_action allow"};
    if (refuse_address(policy->platform, query, ret) ||
        refuse_by_rule(policy->platform->deny, "platform_denied", query, ret) ||
        refuse_by_rule(policy->tenant_deny, "tenant_denied", query, ret) ||
        (!overrides_denies(policy, query) && refuse_by_rule(policy->deny, "denied", query, ret)))
        return;

    const struct match *match;
    if (query->transport == TRANSPORT_TCP && (match = find_allow(policy, query, index_find_name))) {
        rule_on(ret, GRANT_NAME, "allowed", match);
        /* An allow never takes away what the default gives. */
        ret->by_wildcard &= !policy->default_allow;
        ret->opaque = policy->default_allow ||
                      (match->lists_ports && query->port != HTTP_PORT && query->port != HTTPS_PORT);
    } else if ((match = find_allow(policy, query, index_find_address))) {
        rule_on(ret, GRANT_ADDRESS, "allowed", match);
    } else if (policy->allow_paths && query->transport == TRANSPORT_TCP &&
               (match = index_find_name(policy->allow_paths, query))) {
        rule_on(ret, GRANT_NAME, "allowed", match);
    } else if (policy->default_allow) {
        rule_on(ret, GRANT_DEFAULT, "default_allow", &allow);
    } else {
        rule_on(ret, GRANT_NONE, "default_deny", &default_deny);
    }
}

static bool is_exempt(const struct policy *policy, struct query *query)
{
    for (size_t i = 0; i < policy->grantor_count; i++)
        if (index_find(policy->grantors[i].exemptions, query))
            return true;
    return index_find(policy->platform->exemptions, query);
}

void policy_decide(const struct policy *policy, const char *name, const struct ip *address,
                   enum transport transport, uint16_t port, struct verdict *ret)
{
    struct ip plain = address ? ip_unwrap(address) : (struct ip){0};
    struct query query = {name, address ? &plain : NULL, transport, port, PORTS};
    decide(policy, &query, ret);

    bool by_name = ret->allowed ? ret->grant == GRANT_NAME : name != NULL;
    bool wanted = policy->interception != INTERCEPT_OFF &&
                  (by_name || (ret->allowed && policy->interception == INTERCEPT_ON) ||
                   (name && credentials_cover(policy->credentials, name, port)));
    ret->intercept = wanted && transport == TRANSPORT_TCP && !is_exempt(policy, &query);
}

void policy_decide_path(const struct policy *policy, const char *name, uint16_t port,
                        const char *path, struct verdict *verdict)
{
    struct query query = {name, NULL, TRANSPORT_TCP, port, PORTS};
    const struct match *match = index_find_path(policy->allow_paths, &query, path);
    bool intercept = verdict->intercept;
    if (match)
        rule_on(verdict, GRANT_NAME, "allowed", match);
    else
        rule_on(verdict, GRANT_NONE, "path_denied", &default_deny);
    verdict->intercept = intercept;
}

void policy_decide_lookup(const struct policy *policy, const char *name, struct verdict *ret)
{
    /* The likeliest port is also the one whose refusal explains the most. */
    struct query query = {name, NULL, TRANSPORT_TCP, HTTPS_PORT, PORTS};
    decide(policy, &query, ret);

    uint32_t port = 1;
    for (int i = 0; i < LOOKUP_STRETCHES_MAX && !ret->allowed && port < PORTS; i++) {
        struct verdict other;
        query = (struct query){name, NULL, TRANSPORT_TCP, port, PORTS};
        decide(policy, &query, &other);
        if (other.allowed)
            *ret = other;
        port = query.same_until;
    }
}
