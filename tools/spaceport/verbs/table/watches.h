/* The options and verbs for file watches and change tracking. */
#pragma once

#include "verbs/verb_fn.h"

#define WATCHES_OPTIONS(X)
