/* The options and verbs for files. */
#pragma once

#include "verbs/verb_fn.h"

#define FILES_OPTIONS(X)                                                                \
    X(COPY_FOLLOW, "follow-link", 'L', NULL, "if SOURCE is a symlink, copy its target") \
    X(COPY_QUIET, "quiet", 'q', NULL, "show no progress")

/* copy.c */
verb_fn verb_cp;
