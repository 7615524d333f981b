/* API keys. One is described as {id, org_id, user_id, name, allowed_surfaces, created_at}. */
#pragma once

#include "core/auth.h"

struct api_key_spec {
    const char *name;
    const char *user_id;    /* or NULL */
    const json_t *surfaces; /* an array of names */
};

/* Fails with ERR_NOT_FOUND if the user is not of this organization. */
int api_key_create(const char *org_id, const struct api_key_spec *spec, char secret[SECRET_SIZE],
                   json_t **ret, struct error *err);
/* An array, newest first. */
int api_key_list(const char *org_id, json_t **ret, struct error *err);
int api_key_delete(const char *org_id, const char *id, struct error *err);
