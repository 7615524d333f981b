/* The handlers that network.def names. */
#pragma once

#include "e2b/call.h"

int e2b_update_network(struct e2b_call *call, struct error *err);
