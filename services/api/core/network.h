/* What sandboxes may reach: their policies, and an organization's rules and defaults. Policies and
 * rules are in their canonical form (policy/policy.h). The caller owns every result. */
#pragma once

#include "core/core.h"
#include "policy/policy.h"

/* All that applies to a sandbox, as policy_compile() takes it. */
int network_of_sandbox(const char *org_id, const char *sandbox_id, json_t **ret, struct error *err);
/* Does not yield. */
int network_compile(const json_t *network, struct policy **ret, struct error *err);

static inline void policy_free_pointer(struct policy **policy)
{
    policy_free(*policy);
}

#define AUTO_POLICY AUTO(policy_free_pointer)

/* Fails with ERR_UNAVAILABLE if the sandbox has a profile that is no longer configured. */
int network_check_profiles(const char *org_id, const char *sandbox_id, struct error *err);

/* Whose secrets a policy may name. With a sandbox, its own project and user count. Otherwise those
 * here do, and NULL or "" is none. */
struct secret_holder {
    const char *org_id, *project_id, *user_id, *sandbox_id;
};

/* Fails with ERR_INVALID, naming the place, if a credential rule could never be served. A name may
 * yet be given to a secret, so one that has none passes. With no credential rules, or a NULL
 * policy, it does not yield. The broker decides again at each use. */
int network_check_credentials(struct secret_holder holder, const json_t *policy, struct error *err);

/* How a change reaches the sandboxes that have a VM: by an update of each. */
struct rollout {
    PGresult *updates; /* sandbox_id, operation_id */
    bool applied;      /* all of them succeeded within SPACE_API_HOLD_MS */
};

/* Accepts a zeroed one. */
void rollout_free(struct rollout *rollout);

/* The rules that no policy in the organization can override. */
int network_get_denies(const char *org_id, json_t **ret, struct error *err);
int network_set_denies(const char *org_id, const json_t *rules, struct rollout *ret,
                       struct error *err);

/* {name, network_policy, default_auto_lifecycle, description if it has one}. Both fail with
 * ERR_NOT_FOUND for a template that does not exist. `changes` has columns of template_defaults, and
 * null clears one. */
int template_get_defaults(const char *org_id, const char *name, json_t **ret, struct error *err);
int template_set_defaults(const char *org_id, const char *name, const json_t *changes,
                          struct rollout *ret, struct error *err);
/* An array of those, by name. */
int template_list_defaults(const char *org_id, struct range range, json_t **ret, struct error *err);
