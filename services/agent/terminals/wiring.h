/* The standard descriptors of a new process: pipes, or a pseudo-terminal. */
#pragma once

#include "launch.h"

/* All are close-on-exec, and -1 where there is none. */
struct wiring {
    int theirs[3];
    int ours[3]; /* non-blocking; a terminal has none for stderr */
};

/* The caller closes *wiring, also after a failure, which sets errno and returns -1. */
int wiring_open(const struct launch *launch, struct wiring *wiring);
void wiring_close(struct wiring *wiring);
