/* The options and verbs for the catalogue of templates, and for warm pools. */
#pragma once

#include "verbs/verb_fn.h"

#define TEMPLATES_OPTIONS(X) \
    X(SHARED, "shared", 0, NULL, "the template that all organizations share; for an operator")

/* templates.c */
verb_fn verb_template_ls, verb_template_inspect, verb_template_tag, verb_template_rm;

/* pools.c */
verb_fn verb_pool_ls, verb_pool_set;
