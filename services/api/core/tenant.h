/* Organizations and their projects, described as {id, name, created_at}; a project also has its
 * org_id. A name that is taken is ERR_CONFLICT. Lists are arrays, newest first. Every change is
 * audited in its own transaction, and is to the actor's organization. */
#pragma once

#include "core/audit.h"

int org_create(const struct actor *actor, const char *name, json_t **ret, struct error *err);
/* Of just one, unless `only_id` is NULL. */
int org_list(const char *only_id, struct range range, json_t **ret, struct error *err);
int org_get(const char *id, json_t **ret, struct error *err);
int org_rename(const struct actor *actor, const char *name, json_t **ret, struct error *err);
/* With its users, keys, secrets and snapshots; its audit log stays. Fails with ERR_CONFLICT while
 * it has a sandbox, and for the caller's own. */
int org_delete(const struct actor *actor, struct error *err);

/* The organization of a sandbox or an operation. */
int org_of(enum resource kind, const char *id, char ret[UUID_SIZE], struct error *err);

int project_create(const struct actor *actor, const char *name, json_t **ret, struct error *err);
/* `viewer` is a principal's. */
int project_list(const char *org_id, const char *viewer, struct range range, json_t **ret,
                 struct error *err);
int project_get(const char *org_id, const char *id, json_t **ret, struct error *err);

/* The changes below fail with ERR_CONFLICT for the default project. */
int project_rename(const struct actor *actor, const char *id, const char *name, json_t **ret,
                   struct error *err);
/* With its keys and secrets. Fails with ERR_CONFLICT while it has a sandbox or a snapshot. */
int project_delete(const struct actor *actor, const char *id, struct error *err);
/* Repeating it is harmless. */
int project_set_member(const struct actor *actor, const char *id, const char *user_id,
                       bool is_member, struct error *err);
