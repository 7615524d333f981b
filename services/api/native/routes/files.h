/* The handlers for files. */
#pragma once

#include "native/handlers.h"
