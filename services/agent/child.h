/* Children: making them, signalling them and collecting them. */
#pragma once

#include "launch.h"

struct child {
    pid_t pid;
    uint64_t cgroup;
    /* Each is -1 if there is none. */
    int output_fds[2]; /* the non-blocking read ends of its stdout and stderr */
    int input_fd;      /* the same for writing to its stdin; or its terminal's master */
    int terminal_fd;   /* the other side, held so that the master has no end while it runs */
};

/* Call it before loop_run(): each coroutine has its own copy of the signal mask. */
void child_init(void);

/* Runs the program in a new session and a new cgroup. The caller closes the descriptors and
 * releases the cgroup. Yields, and cannot be canceled. child->pid is set before the first yield,
 * even if the call then fails, because the child may be collected before it returns.
 *
 * Fails with ERR_NOT_FOUND for a missing program or directory, ERR_FORBIDDEN for one that the user
 * may not use, and ERR_INVALID for a file that is not a program. */
int child_start(const struct launch *launch, struct child *child, struct error *err);

/* Signals the process group of a child that has not been collected. */
void child_signal(const struct child *child, int signal);

/* Collects children as they end, adopted orphans too, until canceled. `status` is waitpid's. */
void child_collect_all(void (*ended)(pid_t pid, int status));
