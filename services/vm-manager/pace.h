/* Keeps the node's work from getting in its own way. */
#pragma once

#include "base/error.h"

/* Bracket what a user is waiting for. */
void pace_request_begins(void);
void pace_request_ends(void);
/* For background work: waits, for a bounded time, until requests have paused. */
void pace_wait_for_quiet(void);

enum pace_gate {
    PACE_BASE_BOOT,
    PACE_BASE_RESTORE,
    PACE_SNAPSHOT_START, /* from a sandbox's snapshot, whose guest may never answer */
    PACE_GATE_COUNT,
};

/* Bounds how many VMs start at once: more would only make each of them late. Yields. */
int pace_enter(enum pace_gate gate, struct error *err);
void pace_leave(enum pace_gate gate);
