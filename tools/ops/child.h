/* Programs that may run for hours, and being interrupted meanwhile. All of it blocks. */
#pragma once

#include "stack/process.h"

/* From now on SIGINT, SIGTERM and SIGHUP only make the calls below fail with ERR_CANCELED, so that
 * the caller can clean up. */
void interrupts_defer(void);
int interrupts_check(struct error *err);

/* Runs the command to its end. An input_fd of -1 is none. A failure quotes its standard error. */
int child_run(const struct command *command, int input_fd, struct error *err);
