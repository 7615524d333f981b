/* What the verbs that start or follow a build share. */
#pragma once

#include "verbs/verbs.h"

/* Checks the names, each NAME or NAME:TAG of one template, and adds them and BUILD_JOB_OPTIONS to
 * `body`. Call it before anything long, such as an upload. The caller frees *ret_name. */
int build_job_prepare(const struct args *args, const char *const *names, size_t count, json_t *body,
                      char **ret_name, struct error *err);
/* Starts the build, and unless --detach is given shows its log on stderr, cancels it on a signal,
 * and prints its release. Returns the exit code, which is 1 for a build that failed. */
int build_job_submit(struct client *client, const struct args *args, const char *name,
                     const json_t *body, struct error *err);

typedef void build_line_fn(const json_t *line, void *arg);

/* Passes on each line of the log of the build at `path`, through outages, until the build has
 * ended. `last_id` is where to go on from, and is kept up to date. The caller owns *ret, the build.
 */
int build_job_follow(struct client *client, const char *path, char last_id[EVENT_ID_SIZE],
                     build_line_fn *show, void *arg, json_t **ret, struct error *err);
/* Appends a line of a log as it is shown to people. */
void build_job_describe(const json_t *line, struct buf *out);
