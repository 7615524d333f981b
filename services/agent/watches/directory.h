/* Which directory a WatchDirectory means, and whether it may be watched. */
#pragma once

#include "base/error.h"
#include "guest.pb-c.h"

/* The caller frees *ret, which is fit for a tree_spec. Yields. */
int directory_resolve(const char *user, const Guest__WatchDirectory *call, char **ret,
                      struct error *err);

/* Whether the text of /proc/self/mountinfo has the device as a network or FUSE filesystem. */
bool directory_is_remote(const char *mounts, uint32_t major, uint32_t minor);
