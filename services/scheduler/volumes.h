/* The upkeep of volumes. What operations do with them is in steps/mounts.h. */
#pragma once

#include "captures.h"

/* Starts the chores that save mounted volumes, and drop the states that durable ones replace. */
void volumes_start(void);

/* Returns when the volumes that belong to a capture are durable. Yields. */
int volumes_upload_parts(const char *capture_id, progress_fn on_progress, void *arg,
                         struct error *err);
