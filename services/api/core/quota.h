/* Quotas, which the accept_*() functions in SQL enforce. A quota is an object of whole numbers:
 * sandboxes, vcpus, memory_mib, storage_mib, snapshots and, for an organization,
 * requests_per_second. */
#pragma once

#include "core/audit.h"

/* What the settings give an organization, as JSON. Does not yield. */
const char *quota_defaults(void);

/* {quota, usage} of a project, or of the organization if that is NULL. What has no limit is null.
 */
int quota_get(const char *org_id, const char *project_id, json_t **ret, struct error *err);
/* Null among the `changes` takes a limit back to its default. What is in use stays in use. */
int quota_set(const struct actor *actor, const char *project_id, const json_t *changes,
              struct error *err);
