/* Waiting until a create would succeed. */
#pragma once

#include "roster.h"

#include <signal.h>

struct startup {
    int supervisor_fd;   /* a pidfd */
    bool is_ours;        /* this command started it, so a unit that exits is a failure to start */
    sigset_t interrupts; /* blocked signals that end the wait with ERR_CANCELED */
    int logs_fd;
    off_t log_offsets[UNIT_COUNT + 1]; /* where this start begins; the last is the supervisor's */
};

/* Shows progress, and the log of a unit that fails. On success the stack's API key works and is
 * saved, and its runtime is noted. */
int ready_wait(const struct stack *stack, const struct startup *startup, struct error *err);
