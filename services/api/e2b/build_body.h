/* The two requests that make a build. Both fail with ERR_INVALID, and neither yields. */
#pragma once

#include "core/build.h"

/* Gives the template's name, and the `wanted` of build_reserve(). The caller owns both. */
int e2b_body_reservation(const json_t *body, char **ret_name, json_t **ret, struct error *err);
/* Fills in a zeroed spec, whose steps that copy still lack their blobs. The caller frees the spec
 * and *ret_logins, which it points to, whatever the result. */
int e2b_body_build(const json_t *body, json_t *reservation, struct build_spec *spec,
                   json_t **ret_logins, struct error *err);
