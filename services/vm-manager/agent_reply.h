/* Checks on what an agent answers. The guest is hostile: root in it can replace the agent. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* The longest frame that a reply of this kind needs. */
size_t agent_reply_max_bytes(Guest__Reply__ResultCase expected);

/* Passes a reply of the expected kind that is within bounds. An error that the agent reports
 * comes back as one, with a code and text that are safe to pass on. */
int agent_reply_check(const Guest__Reply *reply, Guest__Reply__ResultCase expected,
                      struct error *err);
