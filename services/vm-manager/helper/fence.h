/* What stops a node's guests when its lease ends, whatever has become of vm-manager.
 *
 * The end of the lease is in a file. The warden, a process that lives beside the VMMs, sleeps until
 * then, sends each of them SIGSTOP, and exits. That takes no help from a VMM or a guest, and
 * nothing that is asked of a stopped VMM can make it run. A renewal starts a new warden before it
 * lets them go on.
 *
 * Times are CLOCK_BOOTTIME, which nobody sets and which counts while the host sleeps. */
#pragma once

#include "base/error.h"

#include <time.h>

static inline int64_t fence_clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

/* Extends the lease, unless it is longer already, and gives its end. Stops the VMMs if that is
 * past. One that no warden watches over has ended. */
int fence_extend(int64_t until_ms, int64_t *ret_until_ms, struct error *err);

/* For a node that needs no lease: undoes what is left of one. */
int fence_remove(struct error *err);

/* The warden's work, which blocks. Its standard input is the file. */
void fence_watch(void);
