/* The life of a capture after it is taken: it is uploaded while something that must be durable
 * refers to it, and purged once nothing does. Every call yields. */
#pragma once

#include "base/error.h"
#include "store.pb-c.h"

/* Starts the chores that upload and purge. */
void captures_start(void);

/* Called about twice a second during a transfer. An error ends the transfer. */
typedef int (*progress_fn)(const Store__Progress *progress, void *arg, struct error *err);

/* Returns when the node has a whole copy. */
int capture_fetch(const char *id, progress_fn on_progress, void *arg, struct error *err);
/* Returns when it is durable. Its row says so afterwards, or says what went wrong. */
int capture_upload(const char *id, progress_fn on_progress, void *arg, struct error *err);
