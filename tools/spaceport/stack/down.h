/* Taking a stack down. Every step can be repeated, whatever has died or been deleted before. */
#pragma once

#include "layout.h"
#include "options.h"

/* Keeps other `up` and `down` commands away while the returned descriptor is open. */
int stack_lock(const struct stack *stack, struct error *err);

/* Whether anything of the stack is on the host. */
bool stack_has_remains(const struct stack *stack);
/* Ends the supervisor and the units, and leaves the VMs and mounts alone. */
int stack_stop_units(const struct stack *stack, struct error *err);
/* Leaves no process, mount, loop device, namespace or cgroup. */
int stack_remove_remains(const struct stack *stack, struct error *err);

/* All of `down`, with the lock and the messages. If a sandbox cannot be suspended, and the options
 * do not allow for losing it, this fails and the stack stays up. */
int stack_take_down(struct stack *stack, const struct options *options, struct error *err);
