/* The runtime directory and the mounts in it: see layout.h. */
#pragma once

#include "layout.h"

/* Makes all of it but the pool. */
int rundir_create(const struct stack *stack, struct error *err);
/* Adds what an earlier release did not make. */
int rundir_furnish(const struct stack *stack, struct error *err);
/* Says that the pool and the database are in place too. */
int rundir_mark_complete(const struct stack *stack, struct error *err);
/* Whether it is complete, has this DIR's data, and is not being taken down. */
bool rundir_is_usable(const struct stack *stack);
/* Whether it belongs to a directory that had this path, and was renamed while it was up. */
bool rundir_has_moved(const struct stack *stack);
/* Unmounts and removes whatever there is of it. */
int rundir_destroy(const struct stack *stack, struct error *err);
