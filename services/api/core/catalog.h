/* What the platform has, as the scheduler last recorded it: templates and releases. Each call gives
 * a JSON array: of the one item that is named, if it exists, or with NULL of a range. */
#pragma once

#include "core/core.h"

/* By name, the organization's and the shared ones; two of one name make one item: {name,
 * description, created_at, updated_at, runtime, releases: [{digest, size_bytes, created_at, shared,
 * config, disk_mib, durable, bases, tags}]}. The organization's releases come first, and the newest
 * first. */
int catalog_templates(const char *org_id, const char *name, struct range range, json_t **ret,
                      struct error *err);

/* Newest first, of that template or with NULL of all: {id, template_name, shared, runtime,
 * content_hash, created_at, tags, warm_pools}. */
int catalog_releases(const char *org_id, const char *name, struct range range, json_t **ret,
                     struct error *err);
/* One of those, as an object. Fails with ERR_NOT_FOUND. */
int catalog_release(const char *org_id, const char *id, json_t **ret, struct error *err);

/* The runtime of the node that was heard from last, as a JSON string or null. */
int catalog_runtime(json_t **ret, struct error *err);
