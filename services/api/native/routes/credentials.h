/* The handlers for secrets. */
#pragma once

#include "native/handlers.h"
