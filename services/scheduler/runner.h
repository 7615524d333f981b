/* Runs operations: those of one sandbox in order, those of different ones side by side. Work
 * arrives by the queue, and a scan of PostgreSQL every second finds whatever the queue lost. */
#pragma once

void runner_start(void);
void runner_stop(void);

/* Runs what the sandbox has waiting. Does not yield. */
void runner_look_at(const char *sandbox_id);

/* Tries again at once all that was waiting for the node. Yields. */
void runner_node_is_back(void);
