/* The handlers for ports and preview links. */
#pragma once

#include "native/handlers.h"
