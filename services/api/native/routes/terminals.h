/* The handlers for terminals and input. */
#pragma once

#include "native/handlers.h"
