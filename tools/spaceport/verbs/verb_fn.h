/* A verb that is a client of the API. It returns its exit code, or fails; main() then prints the
 * error and exits with EXIT_OURS. */
#pragma once

#include "base/error.h"

struct args;
struct client;

/* `client` is NULL for a verb that does not take --dir. */
typedef int verb_fn(struct client *client, const struct args *args, struct error *err);
