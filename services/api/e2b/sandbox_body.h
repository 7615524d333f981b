/* What E2B's clients ask of sandboxes and snapshots, checked and turned into the core's terms.
 * Results point into the body. Each call fails with ERR_INVALID, or with ERR_UNSUPPORTED for a
 * feature that we lack, and none yields. */
#pragma once

#include "core/sandbox.h"

/* All of a create but its source, network and mounts. The spec may be freed whatever the result. */
int e2b_body_sandbox(const json_t *body, int64_t default_timeout_s, struct sandbox_spec *spec,
                     const char **ret_source, struct error *err);

/* `timeout`. It is required if *timeout_s is negative, and else that is its default. */
int e2b_body_timeout(const json_t *body, int64_t *timeout_s, struct error *err);
/* `cpuCount` and `memoryMB`, or zeros. */
int e2b_body_size(const json_t *body, struct sandbox_size *ret, struct error *err);
/* `pausedRetentionSeconds`, or 0. */
int e2b_body_retention(const json_t *body, int64_t *ret_s, struct error *err);

/* The value of a list's `metadata` parameter, as an object that the caller owns. */
int e2b_metadata_filter(const char *text, json_t **ret, struct error *err);

#define E2B_ALIAS_SIZE 258

struct e2b_snapshot_name {
    char id[UUID_SIZE];         /* empty unless it is an id */
    char alias[E2B_ALIAS_SIZE]; /* else name:tag */
    bool has_tag;
};

/* Reads [namespace/]name[:tag], where the name may be an id. False if no snapshot can have it. */
bool e2b_snapshot_name_parse(const char *text, struct e2b_snapshot_name *ret);
