/* The handlers for file watches and change tracking. */
#pragma once

#include "native/handlers.h"
