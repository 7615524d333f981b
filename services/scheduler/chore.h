/* Work that the scheduler does again and again in the background. */
#pragma once

#include "base/error.h"

struct chore {
    const char *what;
    /* Returns 1 to be run again at once, and 0 or an error to be run again after the period. */
    int (*run)(struct error *err);
    int64_t period_ms;
};

/* The chore must outlive chores_stop(). */
void chore_start(const struct chore *chore);
void chores_stop(void);
