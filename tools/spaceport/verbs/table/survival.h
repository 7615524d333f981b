/* The options and verbs for what sandboxes use. */
#pragma once

#include "verbs/verb_fn.h"

#define SURVIVAL_OPTIONS(X)                                                          \
    X(TOP_INTERVAL, "interval", 0, "TIME", "the time between samples (default: 2s)") \
    X(TOP_ONCE, "once", 0, NULL, "print one sample and exit")

verb_fn verb_top;
