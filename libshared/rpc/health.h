/* grpc.health.v1, which every server answers beside what it was started for. */
#pragma once

#include "rpc/rpc.h"

/* What the whole process reports; at first NOT_SERVING. */
void rpc_health_set(bool serving);

/* A server with nothing else, and so with no TLS. Stop it with rpc_server_stop(). */
int rpc_health_listen(const char *address, struct rpc_server **ret, struct error *err);
