/* From what a user typed to an id.
 *
 * The front of a UUIDv7 is its time, which sandboxes made together share. So the short id that
 * tables show is its last 12 digits, which are random. A word means, in this order: a full id; an
 * exact name; the beginning of an id or of a short id, at least four digits of it, so that a
 * mistyped name such as "db" does not hit some sandbox by chance. */
#pragma once

#include "client/client.h"

#define ID_SIZE 48

struct kind {
    const char *noun;
    const char *prefix; /* of its ids */
    const char *id_key;
    const char *name_key;
};

extern const struct kind kind_sandbox, kind_process, kind_snapshot;

/* Points into the id. */
const char *resolve_short_id(const char *id);

/* Fails with ERR_NOT_FOUND, or with ERR_CONFLICT if several of the items fit. */
int resolve_among(const struct kind *kind, const json_t *items, const char *word, char id[ID_SIZE],
                  struct error *err);

/* These ask the server unless the word is a full id. */
int resolve_sandbox(struct client *client, const char *word, char id[ID_SIZE], struct error *err);
int resolve_snapshot(struct client *client, const char *word, char id[ID_SIZE], struct error *err);
int resolve_process(struct client *client, const char *sandbox_id, const char *word,
                    char id[ID_SIZE], struct error *err);
