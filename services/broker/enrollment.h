/* Serves protos/certificates.proto from the CA in SPACE_CLUSTER_CA_DIR. */
#pragma once

#include "db/db.h"
#include "rpc/rpc.h"

/* Before the service gives up root. */
int enrollment_prepare(struct error *err);
/* Checks that the CA can be used. It is read again whenever it is, so it can be rotated. */
int enrollment_start(struct db *db, struct error *err);
void enrollment_serve(struct rpc_server *server);
/* Removes the rows of expired tokens and of old placements. Yields. */
int enrollment_sweep(struct error *err);
