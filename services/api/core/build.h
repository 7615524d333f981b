/* Builds of templates, which the scheduler runs. The dialect has checked that the caller may change
 * the organization's templates.
 *
 * A build is given as {job_id, template_name, shared, state, tags, step_count, step: {number, text,
 * line, mark} or null, content_hash, release_id, error, error_reason, created_at, started_at,
 * completed_at}, which the caller owns. */
#pragma once

#include "core/audit.h"
#include "core/feed.h"

#define BUILD_LOGINS_MAX 16
#define BUILD_TAGS_MAX 32
#define BUILD_COMMAND_MAX_BYTES 32768
#define BUILD_DISK_MAX_MIB 131072

struct build_spec {
    /* These are owned. All but the plan and the tags may be NULL. */
    json_t *plan; /* plan/plan.h, with every blob named */
    json_t *tags;
    json_t *settings;       /* members that replace those of the release's config */
    json_t *network_policy; /* canonical; without one, steps reach the public internet */
    json_t *egress_profiles;

    /* These are borrowed, and may be NULL. */
    const json_t *logins; /* [{registry?, username, password, aws_region?}] */
    const char *description;
    const char *reserved_id; /* from build_reserve() */

    bool is_shared, is_forced;
    int64_t vcpus, memory_mib, disk_mib; /* of its steps; 0 for the default */
    int64_t min_free_mib;                /* on the release's disk */
};

/* Accepts a zeroed one. Does not yield. */
void build_spec_free(struct build_spec *spec);

/* `idempotency` may be NULL. Fails with ERR_INVALID if the organization lacks one of the blobs, and
 * with ERR_LIMIT if too many of its builds are waiting. */
int build_create(const struct actor *actor, const char *template_name,
                 const struct build_spec *spec, const struct idempotency *idempotency,
                 char ret_id[UUID_SIZE], struct error *err);

/* Gives a build its id ahead of its steps, and makes the organization's template if need be.
 * `wanted` is {tags, default_size, min_free_mib}, as the table `build_reservations` has them. */
int build_reserve(const struct actor *actor, const char *template_name, const json_t *wanted,
                  char ret_id[UUID_SIZE], struct error *err);
/* Gives `wanted` back. Fails with ERR_NOT_FOUND once build_create() has taken the id. */
int build_get_reservation(const char *org_id, const char *template_name, const char *id,
                          json_t **ret, struct error *err);

int build_get(const char *org_id, const char *template_name, const char *id, json_t **ret,
              struct error *err);
/* Newest first, as an array; of all templates if the name is NULL. */
int build_list(const char *org_id, const char *template_name, struct range range, json_t **ret,
               struct error *err);
/* Asks it to end, which takes a moment. One that has ended stays as it is. */
int build_cancel(const struct actor *actor, const char *template_name, const char *id,
                 struct error *err);

/* Its rows have `event`, as JSON: {sequence, at, step, kind, text}. It ends when the build has.
 * Check the id with build_get() first. */
int build_open_log(const char *org_id, const char *id, int64_t after, struct feed *ret,
                   struct error *err);

/* Up to `limit` of those events as an array, but for the first `offset`. */
int build_read_log(const char *id, bool only_errors, int64_t offset, int64_t limit, json_t **ret,
                   struct error *err);

/* Forgets the organization's cached steps and imports, and gives {removed}. */
int build_drop_cache(const struct actor *actor, json_t **ret, struct error *err);
