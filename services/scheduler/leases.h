/* Watches the heartbeats of registered nodes, and gives up those whose leases have run out. Every
 * scheduler does, each by its own clock. */
#pragma once

void leases_start(void);
/* After chores_stop(). */
void leases_stop(void);
