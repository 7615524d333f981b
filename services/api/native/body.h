/* The native API's request bodies, checked and turned into the core's terms. Nothing here yields.
 *
 * Results point into the body. JSON of the wrong shape fails with REASON_WRONG_SHAPE, a bad value
 * with REASON_FIELD, and a feature that we lack with ERR_UNSUPPORTED. Null counts as absent. */
#pragma once

#include "core/api_key.h"
#include "core/sandbox.h"
#include "core/session.h"

int body_sandbox(json_t *body, struct sandbox_spec *ret, struct error *err);
int body_command(json_t *body, struct command_spec *ret, struct error *err);
int body_signal(json_t *body, int *ret, struct error *err);
int body_login(json_t *body, const char **email, const char **password, struct error *err);
int body_api_key(json_t *body, struct api_key_spec *ret, struct error *err);

bool template_name_is_valid(const char *name);
