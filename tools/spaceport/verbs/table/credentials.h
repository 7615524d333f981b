/* The options and verbs for secrets. */
#pragma once

#include "verbs/verb_fn.h"

#define CREDENTIALS_OPTIONS(X)
