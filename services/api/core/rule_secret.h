/* The secrets that hold header rules' own values. One lasts while a sandbox's policy names it, so
 * forks share it, and it goes with the last of them. No route shows or changes one. */
#pragma once

#include "core/audit.h"

/* Makes one for each {name, host, value}: all or none. A name is RULE_SECRET_PREFIX and a UUID, and
 * perhaps RULE_SECRET_PLAIN. */
int rule_secrets_create(const struct actor *actor, const json_t *values, struct error *err);

/* Removes those of the names that no sandbox holds. What it cannot is swept within a day. */
void rule_secrets_discard(const json_t *names);
