/* protos/store.proto, served from a pool. */
#pragma once

#include "pool.h"

/* Serves at SPACE_STORE_ADDRESS until the service is told to stop. */
int server_run(const struct pool *pool, struct error *err);
