/* Errors as the native API shows them. */
#pragma once

#include "dialect/fault.h"

/* A new array of {key, value}. `sandbox_id` is that of the request, or empty. */
json_t *fault_details(const struct error *err, const char *sandbox_id);
/* The shape that the data plane's errors and a stream's `error` event share, as a new object. */
json_t *fault_render(const struct fault *fault, const struct error *err, const char *sandbox_id);

/* Whether it belongs in the log. The failure of a user's server does not. */
bool fault_is_ours(const struct fault *fault, const struct error *err);

/* The request that makes a sandbox in this state run, as a new string; NULL if none does. */
json_t *fault_wake_request(const char *sandbox_id, const char *state);
/* The terminal_error_code of an operation that ended with this name from base/error.h. */
const char *fault_operation_code(const char *error_name);
