/* The verbs that are clients of the API. Each returns its exit code, or fails; main() then prints
 * the error and exits with EXIT_OURS. */
#pragma once

#include "client/client.h"
#include "verbs/args.h"
#include "verbs/resolve.h"

/* Set apart from the codes that commands commonly exit with. */
#define EXIT_OURS 125

/* `client` is NULL for a verb that does not take --dir. */
typedef int verb_fn(struct client *client, const struct args *args, struct error *err);

/* sandboxes.c */
verb_fn verb_create, verb_ls, verb_inspect, verb_rm;

/* Makes a sandbox and waits until it runs. If that fails or is interrupted, none is left. */
int sandbox_create(struct client *client, const struct args *args, char id[ID_SIZE],
                   struct error *err);
/* Deletes a sandbox of our own making, whatever signals wait. Reports a failure itself. */
bool sandbox_discard(struct client *client, const char *id);

/* commands.c */
verb_fn verb_run, verb_exec, verb_output, verb_ps, verb_kill;

/* account.c */
verb_fn verb_login, verb_key_create, verb_key_ls, verb_key_rm;

/* Calls `remove` for each operand, and goes on after a failure. Returns the exit code. */
int verb_remove_each(struct client *client, const struct args *args,
                     int (*remove_one)(struct client *, const char *word, struct error *));

/* Prints the items as --json or --quiet ask, or returns false if neither was given. */
bool verb_print_plainly(const struct args *args, const json_t *items, const char *id_key);
