/* Change tracking: the guest's one record of which files have changed. It is in the agent's memory,
 * so it travels with snapshots and forks, and ends with a stop.
 *
 * Each call answers with a ChangeList. Fails with ERR_PRECONDITION if an earlier one is stuck.
 * Yields. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* After a failure, what was tracked before still is. */
int tracker_enable(int fd, const char *user, const Guest__EnableChanges *call, struct error *err);
int tracker_disable(int fd, struct error *err);
/* The list has every change that was made before the call. */
int tracker_list(int fd, const Guest__ListChanges *call, struct error *err);

/* Ends the tracking, whose coroutines would outlive the server. Yields. */
void tracker_stop(void);
