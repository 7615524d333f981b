/* A VM's drives, which hold its own copies of volumes. A volume at rest is a disk-only snapshot. */
#pragma once

#include "pool.h"
#include "store.pb-c.h"

int drives_fill(const struct pool *pool, const Store__FillDriveRequest *request, struct error *err);
/* The caller owns *ret, which describes the existing snapshot if there is one. */
int drives_seal(const struct pool *pool, const Store__SealDriveRequest *request,
                Store__Snapshot **ret, struct error *err);
