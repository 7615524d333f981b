/* The handlers that volumes.def names. */
#pragma once

#include "e2b/call.h"
