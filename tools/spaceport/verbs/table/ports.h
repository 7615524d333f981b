/* The options and verbs for ports and preview links. */
#pragma once

#include "verbs/verb_fn.h"

#define PORTS_OPTIONS(X)
