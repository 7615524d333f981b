/* What `cp` and `watch` share: how the API is told of a path in a sandbox. */
#pragma once

#include "verbs/args.h"

#include <jansson.h>

/* A new request body with the path, whatever its bytes, and with --user. */
json_t *remote_body(const char *path, const struct args *args);

/* The same as a query, from its "?". The caller frees it. */
char *remote_query(const char *path, const struct args *args);
