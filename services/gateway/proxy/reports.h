/* What only the gateway can tell the audit log: its own refusals, and those that it repeated.
 * Reports go in batches, and wait in a bounded queue while the broker is away. */
#pragma once

#include "proxy/use.h"
#include "rpc/rpc.h"

void reports_start(struct rpc_channel *broker);
/* Makes one last attempt to deliver. Yields. */
void reports_stop(void);

/* As UseReport in protos/broker.proto. One with no path may be added to an equal one's count.
 * Copies its arguments, and does not yield. */
void reports_add(const struct use *use, const char *path, const char *reason, uint32_t count,
                 const char *grant_id);
