/* Follows the node: its status goes into PostgreSQL, its store's templates become releases, and it
 * is told what to keep warm. */
#pragma once

/* Runs until canceled. */
void node_link_run(void);
