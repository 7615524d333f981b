/* API keys. One is described as {id, org_id, user_id, project_id, name, allowed_surfaces,
 * expires_at, created_at}. */
#pragma once

#include "core/audit.h"

struct api_key_spec {
    const char *name;
    const char *user_id;    /* or NULL */
    const json_t *surfaces; /* an array of names */
    const char *project_id; /* or NULL */
    const char *expires_at; /* RFC 3339, or NULL */
};

/* Fails with ERR_NOT_FOUND if the user or the project is not of the actor's organization, and with
 * ERR_INVALID if the key would not work. */
int api_key_create(const struct actor *actor, const struct api_key_spec *spec,
                   char secret[SECRET_SIZE], json_t **ret, struct error *err);
/* An array, newest first. */
int api_key_list(const char *org_id, json_t **ret, struct error *err);
int api_key_delete(const struct actor *actor, const char *id, struct error *err);
