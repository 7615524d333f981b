/* E2B's dialect, whole on one listener: the control plane, the in-sandbox API, and port hosts. */
#pragma once

#include "dialect/request.h"

/* Whether the request names a sandbox's port, or its path starts as one of this dialect's does.
 * Looks only at the head as it came, and does not yield. */
bool e2b_owns(const struct http_exchange *exchange);
/* For http_server_start_with(), whose `arg` is a struct listener. */
void e2b_handle(struct http_exchange *exchange, void *arg);
