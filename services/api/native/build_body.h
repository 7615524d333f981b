/* The body that asks for a build, as native/body.h has the others. */
#pragma once

#include "core/build.h"

/* *ret must be zeroed, and needs build_spec_free() whatever the result. */
int build_body_parse(json_t *body, struct build_spec *ret, struct error *err);
