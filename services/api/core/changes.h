/* The lists of files that have changed in a sandbox (protos/guest_watches.proto). */
#pragma once

#include "base/message.h"
#include "core/channel.h"

/* Makes a call that is answered with a ChangeList, in which each file lies below its root. The
 * caller owns *ret. */
int changes_call(const char *org_id, const char *sandbox_id, const Guest__WatchCall *call,
                 Guest__Reply **ret, struct error *err);
/* That check. Does not yield. */
int changes_check(const Guest__Reply *reply, struct error *err);

/* A number that each rollback of the sandbox changes. */
int changes_history(const char *org_id, const char *sandbox_id, int64_t *ret, struct error *err);
