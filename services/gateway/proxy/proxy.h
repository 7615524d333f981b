/* What is said inside a guest's TCP connection: TLS, HTTP, or neither. */
#pragma once

#include "flow.h"
#include "rpc/rpc.h"

/* Reads the roots that origins are verified against, SPACE_GATEWAY_CA_FILE among them. Call it
 * before the service is confined. */
int proxy_load(struct error *err);
/* Certificates come from the broker. Stop after the last flow has ended. */
void proxy_start(struct rpc_channel *broker);
void proxy_stop(void);

/* Serves a flow, allowed or not, until it ends or is canceled, and reports each decision. The
 * caller closes flow->fd. Yields. */
void proxy_serve(struct flow *flow);

/* After a policy was replaced: revokes the flows that hold secrets which it no longer gives. */
void proxy_review(void);
