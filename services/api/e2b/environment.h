/* The variables that a sandbox gives what E2B's clients run in it. */
#pragma once

#include "e2b/call.h"

/* For E2B_TARGET_SQL(). */
#define E2B_ENVIRONMENT_COLUMNS \
    ", command_env(s) AS env, template_name(s.template) AS template_name"

/* A new object, from a target that has those columns. Does not yield. */
json_t *e2b_environment(const struct e2b_call *call);
