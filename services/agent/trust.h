/* The guest's trust in the CAs with which the gateway intercepts TLS. */
#pragma once

#include "trust_stores.h"

/* Installs the CAs in this PEM text, unless it is empty or they are installed. Yields only if it
 * has work to do, for a bounded time. A failure is logged and tried again at a later call: a
 * sandbox with a full disk must still wake and run commands. */
void trust_update(const char *authorities);

/* What commands need in their environment; nothing until CAs are installed. Ends with a NULL name.
 */
const struct trust_variable *trust_variables(void);
