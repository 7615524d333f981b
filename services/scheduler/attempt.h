/* One attempt at a claimed operation: its step runs under the lease, and the result is recorded. */
#pragma once

#include "operation.h"

/* Returns whether the sandbox has more to run, or an error of the bookkeeping itself. Yields. */
int attempt_run(struct operation *operation, struct error *err);
