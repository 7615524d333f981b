/* Secrets from the broker. Ordinarily it leases them for under a second, a lease that is in use is
 * renewed in the background, and each use goes into the journal. Under a rate limit each request
 * asks for itself, and the broker records it. */
#pragma once

#include "proxy/secret.h"
#include "proxy/session.h"
#include "proxy/use.h"
#include "rpc/rpc.h"

void grants_start(struct rpc_channel *broker);
/* Yields. */
void grants_stop(void);

/* Gives the caller a secret for each of the use's headers. Fails with ERR_FORBIDDEN, having filled
 * *refusal and seen to its audit row. May yield. */
int grants_obtain(struct flow *flow, const struct use *use, const char *path,
                  struct secret *ret[CREDENTIAL_HEADERS_MAX], struct refusal *refusal);

/* Sees to the audit row of a refusal that is the gateway's own. Does not yield. */
void grants_note_refusal(struct flow *flow, const struct use *use, const char *path,
                         const struct refusal *refusal);
