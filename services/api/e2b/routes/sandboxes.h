/* The handlers that sandboxes.def names. */
#pragma once

#include "e2b/call.h"
