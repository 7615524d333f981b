/* E2B's `network` and `allow_internet_access`, as a sandbox's egress policy and its ingress. */
#pragma once

#include "core/audit.h"

struct e2b_network {
    json_t *policy;  /* canonical, for sandbox_spec.network_policy; never NULL */
    json_t *ingress; /* to be stored with the sandbox, and copied to its forks; never NULL */
    json_t *secrets; /* private: the names of the secrets that were made for its header rules */
};

/* Takes the whole body of a create. The values of header rules become secrets, which the sandbox
 * owns once its row has the policy. Yields only if there are header rules. Fails with ERR_INVALID,
 * naming the field. */
int e2b_network_prepare(const struct actor *actor, const json_t *body, struct e2b_network *ret,
                        struct error *err);
/* Call it after the create, accepted or not: it removes the secrets that no sandbox has taken, and
 * then yields. Accepts a zeroed one. */
void e2b_network_free(struct e2b_network *network);

/* Adds `network` and `allowInternetAccess` to a sandbox's details. `policy` is the one in force,
 * network_of(s)->'policy' in SQL. It and `ingress` may be NULL. Does not yield. */
void e2b_network_render(const json_t *policy, const json_t *ingress, json_t *details);

/* Whether its ports need no traffic token. A sandbox that has no ingress is not public, and none is
 * under SPACE_PREVIEW_PUBLIC=0. */
bool e2b_ingress_is_public(const json_t *ingress);
