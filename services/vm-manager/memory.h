/* Admission by memory. A sandbox is promised all of its guest memory, though it touches less. */
#pragma once

#include "base/error.h"

/* Fails with ERR_CAPACITY, reason "memory_full", beyond the node's limit or when the host itself
 * is nearly out. */
int memory_check(uint64_t more_mib, struct error *err);

/* The same, and counts the promise. */
int memory_commit(uint64_t size_mib, struct error *err);
/* Counts a promise that an earlier vm-manager made. */
void memory_recommit(uint64_t size_mib);
void memory_release(uint64_t size_mib);

uint64_t memory_committed_mib(void);
