/* Changes to templates, their releases and their tags. Reading is in core/catalog.h, and a release
 * is made by a build. Names have been checked (core/template_name.h). Each change is audited in its
 * own transaction. None can harm a sandbox or a snapshot. */
#pragma once

#include "core/audit.h"
#include "core/template_name.h"

#define TEMPLATE_DESCRIPTION_MAX 1024

/* Whose templates the caller is to change: its organization's, or with NULL the shared ones. Fails
 * with ERR_FORBIDDEN if it may not. Does not yield. */
int template_owner(const struct principal *principal, bool shared, const char **ret_org_id,
                   struct error *err);

/* Passes on the result of a statement that changes templates. If a limit that the database enforces
 * has failed it, the error is made fit for the client. Does not yield. */
int template_show_limit(int r, struct error *err);

struct template_target {
    const char *org_id; /* from template_owner() */
    const char *name;
};

/* One with no release. Fails with ERR_CONFLICT if it exists. `description` may be NULL. */
int template_create(const struct actor *actor, struct template_target target,
                    const char *description, struct error *err);
int template_describe(const struct actor *actor, struct template_target target,
                      const char *description, struct error *err);

/* The rest fail with ERR_CONFLICT for a template from SPACE_IMAGE_DIR. */

/* Fails with ERR_CONFLICT while a pool or a policy uses it. `idempotency` may be NULL. */
int template_delete(const struct actor *actor, struct template_target target,
                    const struct idempotency *idempotency, struct error *err);
/* Likewise. `digest` may be a prefix. */
int template_delete_release(const struct actor *actor, struct template_target target,
                            const char *digest, struct error *err);

/* Points the tag at the release that `source` stands for in the actor's organization, which may be
 * another template's. Makes the template if need be. *ret is as from catalog_releases(). */
int template_tag(const struct actor *actor, struct template_target target, const char *tag,
                 const char *source, json_t **ret, struct error *err);
/* The same for a release by its id, in its own template. It checks the right itself. */
int template_tag_release(const struct actor *actor, const char *release_id, const char *tag,
                         json_t **ret, struct error *err);
int template_untag(const struct actor *actor, struct template_target target, const char *tag,
                   struct error *err);

/* These change an array of tags at once, in a template that exists. The first points them at the
 * build that a tag or a build's id stands for, and gives that build's id. The second passes over
 * those that are missing. */
int template_tag_build(const struct actor *actor, struct template_target target, const json_t *tags,
                       const char *source, char ret_build_id[UUID_SIZE], struct error *err);
int template_untag_all(const struct actor *actor, struct template_target target, const json_t *tags,
                       struct error *err);
