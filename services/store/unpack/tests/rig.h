/* Runs the unpacker in this process, on files in memory. */
#pragma once

#include "unpack/unpack.h"

#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

static inline int unpack_archive(const void *data, size_t size, struct order order,
                                 struct report *report, struct error *err)
{
    AUTO_CLOSE int work_fd = memfd_create("work", MFD_CLOEXEC);
    AUTO_CLOSE int disk_fd = memfd_create("disk", MFD_CLOEXEC);
    assert(write(work_fd, data, size) == (ssize_t)size);
    order.is_archive = true;
    struct work work = {.fd = work_fd, .size_bytes = size, .order = &order};
    return unpack_run(&work, disk_fd, report, err);
}
