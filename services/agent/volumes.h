/* Volumes, which the host puts in the guest's empty drives. protos/guest_volumes.proto has the
 * rules. */
#pragma once

#include "guest_volumes.pb-c.h"

#include "base/error.h"

/* At each Activate: lets frozen ones take writes again, and begins to mount those that are given,
 * if any. Does not yield. */
void volumes_activate(const Guest__VolumeMounts *mounts);

/* Waits while any is being mounted, and fails if one could not be. Yields. */
int volumes_wait(struct error *err);

/* Yields. */
int volumes_sync(bool is_last, struct error *err);
