/* What the verbs that import share. */
#pragma once

#include "verbs/verbs.h"

/* Uploads the archive in a regular file, makes it the origin of the recipe in `body`, and builds
 * that as build_job_submit() does. */
int import_archive(struct client *client, const struct args *args, int fd, const char *name,
                   json_t *body, struct error *err);
