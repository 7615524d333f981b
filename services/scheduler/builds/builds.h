/* Runs builds: claims each under a lease, and sees that it ends with nothing left behind. */
#pragma once

/* Also starts the chore that drops old builds and cached steps. */
void builds_start(void);
/* Builds that run are claimed again once their leases end, and go on from their cached steps. */
void builds_stop(void);
/* Looks for new builds at once. Does not yield. */
void builds_look(void);
