/* The life of a capture after it is taken: it is uploaded while something that must be durable
 * refers to it, and purged once nothing does. Every call yields. */
#pragma once

#include "base/error.h"
#include "nodes.h"
#include "store.pb-c.h"

/* From the end of a capture's upload to its purge, for a write that is still on its way. */
#define STRAGGLER_WAIT_S 5

/* Starts the chores that upload and purge. */
void captures_start(void);
/* After chores_stop(). */
void captures_stop(void);

/* Called about twice a second during a transfer. An error ends the transfer. */
typedef int (*progress_fn)(const Store__Progress *progress, void *arg, struct error *err);

/* Returns when the node has a whole copy. One that only another node has is uploaded first. */
int capture_fetch(struct link *link, const char *id, progress_fn on_progress, void *arg,
                  struct error *err);
/* The node that took it, or any if that one is lost or the capture is durable. */
int capture_open_holder(const char *id, struct link **ret, struct error *err);
/* Removes the node's copies of captures that have been purged. */
int captures_sweep(struct link *link, struct error *err);
/* Returns when it is durable. Its row says so afterwards, or says what went wrong. */
int capture_upload(const char *id, progress_fn on_progress, void *arg, struct error *err);
