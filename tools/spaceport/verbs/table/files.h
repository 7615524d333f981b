/* The options and verbs for files. */
#pragma once

#include "verbs/verb_fn.h"

#define FILES_OPTIONS(X)
