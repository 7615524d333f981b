/* From the network options to a sandbox's policy and profiles. */
#pragma once

#include "client/client.h"
#include "verbs/args.h"

#include <jansson.h>

/* Whether the options give rules, and no policy to add them to. */
bool network_needs_present(const struct args *args);

/* Rules are added to what --network or --policy gives, else to `present`, else to a policy that
 * denies all. *ret is NULL if there is no network option, and for `--network default`. */
int network_make_policy(const struct args *args, const json_t *present, json_t **ret,
                        struct error *err);

/* Adds what --secret asks for to a result of network_make_policy(). `sandbox_id` is NULL for a
 * create. */
int network_add_secrets(struct client *client, const char *sandbox_id, const struct args *args,
                        json_t *policy, struct error *err);

/* Appends the value of X-Space-Egress-Profiles, if there is any. */
int network_list_profiles(const struct args *args, struct buf *out, struct error *err);
