/* protos/images.proto. */
#pragma once

#include "store.h"

#include "rpc/rpc.h"

/* Adds the service to a server that has just started. */
void import_serve(struct rpc_server *server, struct store *store);
