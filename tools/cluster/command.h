/* The verbs of `spaceport` that need gRPC or the cluster's CA. Each runs as a coroutine, prints
 * what it has to say, and returns 0 or fails. */
#pragma once

#include "base/error.h"

/* A command line. Strings are "" where nothing was given. */
struct request {
    const char *ca, *out, *node, *name, *broker, *token_file, *service;
    int64_t ttl_ms, wait_ms; /* 0 for the verb's default */
    bool reusable, force;
    const char *operand;
};

typedef int command_fn(const struct request *request, struct error *err);

/* authority.c */
command_fn command_init, command_issue, command_rotate_ca, command_token;
/* join.c */
command_fn command_join, command_revoke_token;
/* health.c */
command_fn command_health;
