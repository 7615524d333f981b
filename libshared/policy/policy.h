/* Egress policy: its wire form, and the decisions that follow from it. The gateway enforces what
 * this says, and the api explains it. Nothing here yields or touches the network.
 *
 * From strongest to weakest:
 *
 *     addresses that are never dialled, or are private and not listed by the operator
 *     the platform's denies, then the tenant's
 *     the policy's denies; with `precedence: allow`, only where none of its own allows matches
 *     the policy's allows, then its profiles'
 *     the policy's allows that have a path
 *     the policy's default
 */
#pragma once

#include "policy/credential.h"
#include "policy/host.h"
#include "policy/path.h"
#include "json/json.h"

#define POLICY_RULES_MAX 10000 /* in each list */

/* The operator's part: SPACE_EGRESS_PROFILES, SPACE_EGRESS_DENY, SPACE_EGRESS_TLS_EXEMPT and
 * SPACE_GATEWAY_PRIVATE_CIDRS. */
struct platform;

/* Reads the settings. An error names the setting, and the place in it. */
int platform_load(struct platform **ret, struct error *err);
void platform_free(struct platform *platform);
bool platform_has_profile(const struct platform *platform, const char *name);
/* Applies an X-Space-Egress-Profiles header, or NULL, to the default profiles. *ret is a sorted
 * array of names. */
int platform_choose_profiles(const struct platform *platform, const char *header, json_t **ret,
                             struct error *err);

/* These check what a user wrote, and give its canonical form: of a policy, and of an array of
 * rules. An error names the place, as in "egress.allow[2].cidr" or "[2].cidr". Its code is
 * ERR_INVALID. */
int policy_normalize(const json_t *input, json_t **ret, struct error *err);
int policy_normalize_rules(const json_t *input, json_t **ret, struct error *err);

/* All that applies to one sandbox. */
struct policy;

/* Takes {"policy": POLICY or null, "profiles": [NAME], "tenant_deny": [RULE]}, in canonical form.
 * Empty text, or a null policy, allows only what profiles do. A profile that the platform lacks
 * allows nothing. The platform must outlive *ret. */
int policy_compile(const struct platform *platform, const char *text, struct policy **ret,
                   struct error *err);
/* Accepts NULL. */
void policy_free(struct policy *policy);

/* NULL if it has none. They are borrowed; credentials_share() keeps them. */
struct credentials *policy_credentials(const struct policy *policy);

enum transport {
    TRANSPORT_TCP,
    TRANSPORT_UDP,
};

/* What allows a destination. */
enum grant {
    GRANT_NONE,
    GRANT_NAME,    /* the gateway dials the name itself, and checks what is said inside */
    GRANT_ADDRESS, /* whatever is served there */
    GRANT_DEFAULT, /* the default action is allow */
};

#define VERDICT_RULE_SIZE 384

struct verdict {
    bool allowed;
    enum grant grant;
    /* TLS is terminated. Otherwise it passes through, and only its SNI can be checked. For a
     * name that is denied: TLS may be terminated to say why. */
    bool intercept;
    /* Bytes that are neither HTTP nor TLS may be relayed. Nothing in them can be checked, so a name
     * rule allows them only on a port that it lists, and never on 80 or 443. */
    bool opaque;
    /* A constant: "allowed", "denied", "default_allow", "default_deny", "tenant_denied",
     * "platform_denied", "blocked_address", "private_address" or "path_denied". */
    const char *reason;
    /* Such as "egress.allow[1] wildcard_domain *.example.test" or "egress.default_action deny". */
    char rule[VERDICT_RULE_SIZE];
    /* A wildcard decided, and the default would not allow the name anyway. */
    bool by_wildcard;
    /* Only rules with paths allow it. Nothing may then be sent but HTTP requests that
     * policy_decide_path() has allowed, so TLS that is not intercepted must be refused. */
    bool by_path;
    /* That of the deciding rule, as written, or NULL. It is freed with the policy. */
    const char *path_prefix;
};

/* May this canonical name be looked up? It may if any port of it is allowed. */
void policy_decide_lookup(const struct policy *policy, const char *name, struct verdict *ret);

/* A flow to a canonical name or to an address; the other is NULL. With both, `address` is what the
 * name resolved to and is about to be dialled: a deny of either wins, and a name that is allowed
 * needs no rule for its address. A name rule never covers UDP. */
void policy_decide(const struct policy *policy, const char *name, const struct ip *address,
                   enum transport transport, uint16_t port, struct verdict *ret);

/* Narrows a verdict on this name and port that is `by_path` to one request. `path` is from
 * path_normalize(). */
void policy_decide_path(const struct policy *policy, const char *name, uint16_t port,
                        const char *path, struct verdict *verdict);
