/* Facts about the machine. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct host {
    char name[65];
    char kernel[65];
    char cpu_model[160];
    uint32_t cpu_count;
    uint32_t tsc_khz;
    uint64_t memory_mib;
};

/* Blocks for a moment, to measure the TSC. */
void host_inspect(struct host *host);

/* What could be allocated now without swapping. */
uint64_t host_available_mib(void);

/* A process's anonymous memory, resident or swapped. False if /proc does not show it. */
bool host_process_private_mib(int pid_fd, uint64_t *ret);
/* True from the moment that it is killed, which is milliseconds before `pid_fd` shows it. Always
 * false before Linux 5.15. */
bool host_process_is_ending(int pid_fd);
