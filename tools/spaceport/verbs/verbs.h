/* The verbs that are clients of the API. */
#pragma once

#include "client/client.h"
#include "verbs/args.h"
#include "verbs/resolve.h"

/* Set apart from the codes that commands commonly exit with. */
#define EXIT_OURS 125

/* sandboxes.c */
verb_fn verb_create, verb_ls, verb_inspect, verb_rm;

/* Makes a sandbox and waits until it runs. If that fails or is interrupted, none is left. */
int sandbox_create(struct client *client, const struct args *args, char id[ID_SIZE],
                   struct error *err);
/* Deletes a sandbox of our own making, whatever signals wait. Reports a failure itself. */
bool sandbox_discard(struct client *client, const char *id);

/* The path of the sandbox that the word names, then the suffix; the caller frees it. NULL after a
 * failure. */
char *sandbox_path(struct client *client, const char *word, const char *suffix, struct error *err);
/* These call that path. */
int sandbox_get(struct client *client, const char *word, const char *suffix, json_t **ret,
                struct error *err);
int sandbox_post(struct client *client, const char *word, const char *suffix, const json_t *body,
                 json_t **ret, struct error *err);

/* lifecycle.c */
verb_fn verb_pause, verb_resume, verb_suspend, verb_wake, verb_stop, verb_start, verb_power_off,
    verb_fork, verb_update, verb_timeout;

/* An operation on a sandbox. */
struct action {
    const char *suffix; /* of the sandbox's path */
    const char *verb;   /* as in "cannot VERB dev" */
    const char *doing;  /* as in "DOING dev" */
    const json_t *body; /* may be NULL */
};

/* Starts it and waits for its end, showing progress. Unless it is NULL, *ret is the 202 reply. */
int action_run(struct client *client, const char *word, const struct action *action, json_t **ret,
               struct error *err);

/* snapshots.c */
verb_fn verb_checkpoint, verb_rollback, verb_snapshot_create, verb_snapshot_ls, verb_snapshot_rm,
    verb_snapshot_schedule;

/* observe.c */
verb_fn verb_stats, verb_events;

/* egress.c */
verb_fn verb_egress_log, verb_egress_check, verb_egress_suggest, verb_egress_policy;

/* Says on stderr what the gateway has refused the sandbox since that time of the server's, if
 * anything. It waits a moment for the last decisions to be recorded. */
void egress_tell_refusals(const struct client *client, const char *sandbox_id, const char *since);

/* templates.c */

/* Whether a template's name, a tag or a digest can stand in a path. The server judges the rest. */
bool template_fits_path(const char *text);

/* commands.c */
verb_fn verb_run, verb_exec, verb_output, verb_ps, verb_kill;

/* account.c */
verb_fn verb_login, verb_key_create, verb_key_ls, verb_key_rm;

typedef int operand_fn(struct client *client, const char *word, const void *arg, struct error *err);

/* Handles each operand and prints it, going on after a failure. Returns the exit code. */
int verb_each(struct client *client, const struct args *args, operand_fn *handle, const void *arg);

/* Prints the items as --json or --quiet ask, or returns false if neither was given. */
bool verb_print_plainly(const struct args *args, const json_t *items, const char *id_key);
