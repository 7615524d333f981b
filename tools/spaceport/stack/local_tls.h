/* The certificate of a stack's TLS listener, in DIR/tls.
 *
 * Its CA may sign only for localhost and the sandboxes' domain, and the CA's key is never stored.
 * So trusting it trusts nothing but this one certificate. Both are made anew when the domain has
 * changed or their end is near. */
#pragma once

#include "layout.h"

#define TLS_CERTIFICATE_FILE "tls/server.pem"
#define TLS_KEY_FILE "tls/server.key"
#define TLS_CA_FILE "tls/ca.pem"
/* The system's roots and then ours, for clients that take a single file. */
#define TLS_BUNDLE_FILE "tls/bundle.pem"
/* {domain, is_local}: what clients are to be told. `is_local` is false with an operator's
 * certificate. */
#define TLS_STATE_FILE "tls/tls.json"

#define TLS_ROOTS_MAX_BYTES MIB(8)

/* Before the api starts. */
int local_tls_prepare(const struct stack *stack, struct error *err);
