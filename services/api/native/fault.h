/* Errors as the native API shows them. */
#pragma once

#include "dialect/fault.h"

/* A new array of {key, value}. `sandbox_id` is that of the request, or empty. */
json_t *fault_details(const struct error *err, const char *sandbox_id);
/* The request that makes a sandbox in this state run, as a new string; NULL if none does. */
json_t *fault_wake_request(const char *sandbox_id, const char *state);
/* The terminal_error_code of an operation that ended with this name from base/error.h. */
const char *fault_operation_code(const char *error_name);
