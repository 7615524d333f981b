/* The limits on variables and metadata. Both calls accept NULL, fail with ERR_INVALID, and do not
 * yield. */
#pragma once

#include "dialect/fault.h"

int check_env(json_t *env, bool is_for_command, struct error *err);
int check_metadata(json_t *metadata, struct error *err);
