/* Uploads and fetches in flight. A snapshot has at most one, which its callers share, and which
 * stops when the last of them has left. All calls yield. */
#pragma once

#include "store.h"

#include "rpc/rpc.h"

enum transfer_kind {
    TRANSFER_UPLOAD,
    TRANSFER_FETCH,
    TRANSFER_BARRIER
};

/* Starts or joins the transfer, and sends the caller its progress until it ends. */
int transfers_follow(struct store *store, enum transfer_kind kind, const char *id,
                     struct rpc_exchange *exchange, struct error *err);

struct transfer;

/* Stops the snapshot's transfer, and lets none start until the barrier is lifted. */
int transfers_bar(const char *id, struct transfer **ret, struct error *err);
void transfers_lift(struct transfer *barrier);
