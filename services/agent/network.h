/* The guest's two interfaces (libshared/guest/link.h). */
#pragma once

#include "base/error.h"

/* Sets up lo and eth0 for the workload, and the control link in a network namespace that only the
 * returned listening socket keeps alive. The caller stays in the workload's namespace. Blocks. */
int network_start(struct error *err);
