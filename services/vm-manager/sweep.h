/* Releases every jail, cgroup, slot and disk that no VM in the table needs.
 *
 * This is the only way that they are released. A delete, a start that failed halfway and a crash
 * of any service all leave the same thing behind, so one path serves them all. */
#pragma once

#include <stdbool.h>

/* Whether the pool has any jail. */
bool sweep_sees_jails(void);

/* Start it only when the table is whole: after all VMs have been adopted. */
void sweep_start(void);
/* Sweeps once more, briefly. Call it while the VMs that are to live on are still in the table. */
void sweep_stop(void);

/* Does not yield. */
void sweep_soon(void);
