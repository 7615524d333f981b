/* Templates seen as their builds, with tags that point at those: builds_of() in SQL. The caller
 * owns what these give. One that is named is the organization's or else a shared one, and
 * ERR_NOT_FOUND if there is neither.
 *
 * A build is {id, state, created_at, completed_at, tags, vcpus, memory_mib, disk_mib, max_vcpus,
 * max_memory_mib}, of which `completed_at` and the last two may be null. */
#pragma once

#include "core/core.h"

/* By name, an array of the organization's own, or of the shared ones:
 *
 *     {name, description, shared, is_published, created_at, updated_at, build_count, sandbox_count,
 *      last_used_at, default_build, shown_build}
 *
 * `default_build` is that of `latest`. `shown_build` is that, or else the newest that has
 * succeeded, or else the newest. Both may be null. It `is_published` if all organizations can use a
 * release of it by the same name. The sandboxes are the organization's, for as long as they are
 * remembered. */
int lineup_list(const char *org_id, bool shared, struct range range, json_t **ret,
                struct error *err);
int lineup_get(const char *org_id, const char *name, json_t **ret, struct error *err);

/* Newest first. `states` and `tags` are arrays of strings, and if empty let all through. */
int lineup_builds(const char *org_id, const char *name, const json_t *states, const json_t *tags,
                  struct range range, json_t **ret, struct error *err);
/* Fails with ERR_NOT_FOUND. */
int lineup_build(const char *org_id, const char *name, const char *id, json_t **ret,
                 struct error *err);
/* An array of {tag, build_id, assigned_at}. */
int lineup_tags(const char *org_id, const char *name, json_t **ret, struct error *err);

/* Gives {shared, max_vcpus, max_memory_mib} of the release that a reference stands for. */
int lineup_release(const char *org_id, const char *reference, json_t **ret, struct error *err);
