/* The handlers that process.def names. */
#pragma once

#include "e2b/call.h"
