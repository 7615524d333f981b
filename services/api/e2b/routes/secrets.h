/* The handlers that secrets.def names. */
#pragma once

#include "e2b/call.h"
