/* The options and verbs for file watches and change tracking. */
#pragma once

#include "verbs/verb_fn.h"

#define WATCHES_OPTIONS(X) \
    X(WATCH_RECURSIVE, "recursive", 'r', NULL, "watch the directories below it too")

/* watch.c */
verb_fn verb_watch;
