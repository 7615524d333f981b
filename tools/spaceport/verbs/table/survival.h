/* The options and verbs for what sandboxes use. */
#pragma once

#include "verbs/verb_fn.h"

#define SURVIVAL_OPTIONS(X)
