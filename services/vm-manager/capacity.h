/* Admission by disk and memory. A sandbox is promised all of its guest memory, though it touches
 * less. */
#pragma once

#include "base/error.h"

/* Fails with ERR_CAPACITY, reason "disk_full", once the pool is down to its reserve. The store
 * checks that too, but has no part in claiming a warm VM. */
int capacity_check_disk(struct error *err);

/* Sets disk aside for a capture, which may use the reserve. Fails in the same way if it could fill
 * the pool, since every guest would then get I/O errors. Yields. */
int capacity_reserve_capture(uint64_t size_mib, struct error *err);
void capacity_release_capture(uint64_t size_mib);

/* Fails with ERR_CAPACITY, reason "memory_full", beyond the node's limit or when the host itself
 * is nearly out. */
int capacity_check_memory(uint64_t more_mib, struct error *err);

/* The same, and counts the promise. */
int capacity_commit(uint64_t size_mib, struct error *err);
/* Counts a promise that an earlier vm-manager made. */
void capacity_recommit(uint64_t size_mib);
void capacity_release(uint64_t size_mib);

uint64_t capacity_committed_mib(void);
