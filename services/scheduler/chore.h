/* Work that the scheduler does again and again in the background. */
#pragma once

#include "base/error.h"

struct chore {
    const char *what;
    /* Returns 1 to be run again at once, and 0 or an error to be run again after the period. */
    int (*run)(struct error *err);
    int64_t period_ms; /* where nodes register, give or take a quarter */
};

/* Every scheduler runs it, so it must share its work out, as SKIP LOCKED does. The chore must
 * outlive chores_stop(). */
void chore_start(const struct chore *chore);
/* Only the scheduler that leads runs it. That saves work and is no lock: as the lead changes
 * hands, two may run it at once. */
void chore_start_alone(const struct chore *chore);
/* Yields. */
void chores_stop(void);
