/* The VmManager service of protos/node.proto. */
#pragma once

#include "rpc/rpc.h"

extern const struct rpc_method vm_manager_methods[];
