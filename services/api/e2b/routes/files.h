/* The handlers that files.def names. */
#pragma once

#include "e2b/call.h"
