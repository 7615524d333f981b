/* Making a stack's directory, and all that must be in place before its supervisor starts. */
#pragma once

#include "layout.h"

/* Refuses a directory that is unsafe for root's files, or has someone else's under our names. */
int provision_check_dir(const struct stack *stack, struct error *err);
/* Makes the directory, open for others to pass through: see access_save(). */
int provision_make_dir(const struct stack *stack, struct error *err);

/* For a stack that is down: makes whatever it lacks, mounts it, and saves its config, with the
 * ports that are in stack->config. After a failure, call stack_remove_remains(). */
int provision_stack(struct stack *stack, uint64_t pool_bytes, struct error *err);
