/* The builds of core/lineup.h as E2B's clients see them. None of these yields. */
#pragma once

#include "json/json.h"

/* These two take any value, and NULL, for a template that has no build. */
const char *e2b_build_status(const json_t *build);
json_t *e2b_render_size(const json_t *build);

json_t *e2b_render_build(const json_t *build);
