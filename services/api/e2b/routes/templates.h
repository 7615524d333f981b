/* The handlers that templates.def names. */
#pragma once

#include "e2b/call.h"
