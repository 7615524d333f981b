/* Carries bytes between a Channel call (protos/node.proto) and one connection to an agent. */
#pragma once

#include "guest.pb-c.h"
#include "rpc/rpc.h"
#include "vm.h"

/* Yields until the channel is over. It fails only if it could not be opened. */
int channel_serve(struct rpc_exchange *exchange, struct vm *vm, const Guest__Request *request,
                  struct error *err);
