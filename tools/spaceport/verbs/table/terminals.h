/* The options and verbs for terminals and input. */
#pragma once

#include "verbs/verb_fn.h"

#define TERMINALS_OPTIONS(X)
