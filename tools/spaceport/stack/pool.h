/* The pool: the btrfs that holds templates, disks and snapshots. It is DIR/pool if DIR is on btrfs
 * and no size was asked for, and otherwise a sparse image, DIR/pool.img, on a loop device. */
#pragma once

#include "layout.h"

/* size_bytes is 0 unless the user named a size. DIR need not exist. */
bool pool_uses_image(const struct stack *stack, uint64_t size_bytes);
/* Refuses a size that the pool cannot be given. */
int pool_check_size(const struct stack *stack, uint64_t size_bytes, struct error *err);

/* Makes or grows the pool as needed, and mounts it in the runtime directory. `is_copy` gives an
 * image an identity of its own first. */
int pool_mount(const struct stack *stack, uint64_t size_bytes, bool is_copy, struct error *err);

/* After the unmount: waits for the kernel to give up the loop device. False if it has not. */
bool pool_await_release(const struct stack *stack);

/* Free bytes on the filesystem where `path` is, or would be made. */
uint64_t disk_free_bytes(const char *path);
