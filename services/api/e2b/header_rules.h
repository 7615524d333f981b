/* E2B's `network.rules` as a policy's credential rules. Nothing here yields.
 *
 * A header's value with no placeholder becomes a secret of its own. Otherwise each placeholder
 * becomes a binding by the name in it, with the text around it as its prefix and suffix. */
#pragma once

#include "json/json.h"

#define PLACEHOLDER_START "${e2b.secrets."
/* Starts what stands for a name in a randomized placeholder. */
#define RANDOMIZED_PREFIX "v2."

/* `rules` may be NULL. Appends {name, host, value} to `values` for each secret that must be made.
 * Fails with ERR_INVALID, whose message has nothing of a value. */
int header_rules_parse(const json_t *rules, json_t *values, json_t **ret, struct error *err);

/* The other way. Each secret is shown as a placeholder, which can be sent back. Headers that have
 * no such form are left out. */
json_t *header_rules_render(const json_t *credential_rules);
