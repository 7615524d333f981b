/* The short way of a create: the api takes a VM from the node's warm pool itself. */
#pragma once

#include "core/action.h"
#include "core/auth.h"

/* `wanted` is as for accept_create() in SQL, of a template and with no volumes. Returns 1 if the
 * sandbox runs and its operation has ended, and 0 if the create must go through the scheduler,
 * which is also where it learns of a refusal or a replay. After an error it may have been committed
 * all the same. Yields. */
int claim_sandbox(const struct principal *owner, const char *wanted,
                  const struct idempotency *idempotency, struct accepted *ret, struct error *err);
