/* The certificates that guests are shown: signed by the broker, and cached by name. All are for
 * one key, which is made at start-up and never leaves the process. */
#pragma once

#include "flow.h"
#include "rpc/rpc.h"

#include <openssl/types.h>

void leaves_start(struct rpc_channel *broker);
void leaves_stop(void);

/* Gives a server connection its key and its chain for a canonical name. While the broker is away,
 * or the flow's sandbox has had too many signed (ERR_LIMIT), only a cached certificate serves,
 * until it expires. Yields. */
int leaves_apply(SSL *tls, struct flow *flow, const char *name, int64_t deadline,
                 struct error *err);
