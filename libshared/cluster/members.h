/* Keeping removed nodes out, for the control plane. The table `node_revocations` voids a
 * name's certificates by when their holder was enrolled, so renewal is no way round it, and the
 * name can join again. A revocation holds within a second. */
#pragma once

#include "db/db.h"
#include "rpc/peer.h"

/* From now on, every call from a node and to one is checked. NULL ends that, once the servers
 * have stopped, and yields. */
void members_guard(struct db *db);

/* For a guarded service. Fails with ERR_FORBIDDEN and the reason "node_removed". Yields. */
int members_check(const struct peer *peer, struct error *err);
