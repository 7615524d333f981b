/* Serves protos/builds.proto. */
#pragma once

#include "db/db.h"
#include "keyring.h"
#include "rpc/rpc.h"

/* Borrows `db` and `ring` for as long as the server runs. Does not yield. */
void logins_serve(struct rpc_server *server, struct db *db, const struct keyring *ring);
