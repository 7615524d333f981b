/* An error that an agent reports. The guest is hostile: root in it can replace the agent. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* Fills *err with a code and text that are safe to pass on, and returns the code. A guest cannot
 * pose as a failure of the platform, such as "stale": that becomes ERR_PROTOCOL. */
int guest_failure(const Guest__Error *error, struct error *err);
