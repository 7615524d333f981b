/* protos/store.proto, served from a pool. */
#pragma once

#include "objects/objects.h"
#include "pool.h"

/* Serves at SPACE_STORE_ADDRESS until the service is told to stop. */
int server_run(const struct pool *pool, struct objects *objects, struct error *err);
