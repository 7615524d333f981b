/* What a node may speak for: the sandboxes that are placed on it. A caller with no certificate, on
 * a unix socket or plain TCP, speaks for all and costs no query. Every call yields. */
#pragma once

#include "broker.pb-c.h"
#include "db/db.h"
#include "rpc/peer.h"

#define REASON_NOT_ON_NODE "sandbox_not_on_node"

/* For what gives power: the sandbox must be on the node now. Fails with ERR_FORBIDDEN. */
int reach_check(struct db *db, const struct peer *caller, const char *sandbox_id,
                struct error *err);
/* Gives that reason to each use of a sandbox that is not on the node now. */
int reach_judge_uses(struct db *db, const struct peer *caller, const Broker__UseList *list,
                     Broker__UseVerdicts *verdicts, struct error *err);

/* For records, which arrive late and in batches: these leave out those of sandboxes that the node
 * has not held lately. *kept is a copy of the list whose array, alone, the caller frees. */
int reach_keep_events(struct db *db, const struct peer *caller, const Broker__EventList *list,
                      Broker__EventList *kept, struct error *err);
int reach_keep_reports(struct db *db, const struct peer *caller, const Broker__UseReportList *list,
                       Broker__UseReportList *kept, struct error *err);
