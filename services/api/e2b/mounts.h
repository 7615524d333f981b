/* A sandbox's `volumeMounts`: [{name, path}]. Neither call asks the database if there are none. */
#pragma once

#include "core/auth.h"

/* To the `mounts` of a sandbox's spec, which are NULL for none. `given` may be NULL. Fails with
 * ERR_INVALID, also for a volume that does not exist. */
int e2b_mounts_resolve(const struct principal *principal, const json_t *given, json_t **ret,
                       struct error *err);
/* From the `mounts` of a sandbox, which may be NULL, to an array. */
int e2b_mounts_render(const char *org_id, const char *mounts, json_t **ret, struct error *err);
