/* What other verbs need of volumes. */
#pragma once

#include "client/client.h"
#include "verbs/args.h"

/* The API's path of the volume that the word names; the caller frees it. NULL after a failure. */
char *volume_path(struct client *client, const char *word, struct error *err);

/* Reads VOLUME:PATH[:ro|:rw] as an item of `volume_mounts`, with the word in place of its id. */
int volume_parse_mount(const char *text, json_t **ret, struct error *err);
/* Adds each --volume to the body of a create. */
int volume_add_mounts(struct client *client, const struct args *args, json_t *body,
                      struct error *err);
