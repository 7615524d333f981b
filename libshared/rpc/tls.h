/* Mutual TLS for all of this process's gRPC over TCP. Turn it on before opening a channel or
 * starting a server. */
#pragma once

#include "rpc/keyset.h"

/* Takes a parsed keyset, leaving it empty, if its certificate is valid under its own roots
 * and names `role`. Later calls must name the same node too: new calls and connections then use
 * the new one, callers are held to the new roots, and open streams go on. Does not yield. */
int rpc_tls_use(struct keyset *keyset, enum peer_role role, struct error *err);
/* For a client that has no certificate: it checks servers, and calls as ROLE_ANONYMOUS. */
void rpc_tls_use_roots(const char *roots_pem);
/* The one in use, until the next change; NULL without TLS. */
const struct keyset *rpc_tls_keyset(void);
