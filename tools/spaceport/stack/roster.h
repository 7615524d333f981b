/* The roster: which process each unit is. The supervisor writes it to the runtime directory. */
#pragma once

#include "units.h"

struct roster_entry {
    pid_t pid;       /* 0 while it is not running */
    int ends;        /* how often it has ended, or failed to start */
    int last_status; /* of its last end, from waitpid() */
};

struct roster {
    pid_t supervisor;
    int64_t started_unix_ms;
    bool is_outdated; /* it lacks a unit, so an earlier release wrote it */
    struct roster_entry units[UNIT_COUNT];
};

int roster_write(const struct stack *stack, const struct roster *roster, struct error *err);

/* Every pid in the result is that of a live process of this stack; the others are 0. A stack that
 * is down has an empty roster. */
struct roster roster_read(const struct stack *stack);

/* Asks the units to stop, callers first, and kills those that take too long. */
void roster_stop_units(const struct stack *stack, const struct roster *roster);
