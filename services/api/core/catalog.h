/* What the platform has, as the scheduler last recorded it: templates and nodes. Each call gives a
 * JSON array: of the one item that is named, if it exists, or with NULL of a range. */
#pragma once

#include "core/core.h"

/* By name: {name, created_at, updated_at, runtime, releases: [{digest, size_bytes, created_at,
 * tags}]}, with the newest release first. */
int catalog_templates(const char *name, struct range range, json_t **ret, struct error *err);

/* By id: the columns of the `nodes` table. */
int catalog_nodes(const char *id, struct range range, json_t **ret, struct error *err);

/* The runtime of the node that was heard from last, as a JSON string or null. */
int catalog_runtime(json_t **ret, struct error *err);
