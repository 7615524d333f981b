/* The handlers that network.def names. */
#pragma once

#include "e2b/call.h"
