/* The options and verbs for terminals and input. */
#pragma once

#include "verbs/verb_fn.h"

#define TERMINALS_OPTIONS(X)                                           \
    X(INTERACTIVE, "interactive", 'i', NULL, "forward standard input") \
    X(TTY, "tty", 't', NULL, "give the command a terminal; use it with -i")

/* commands.c */
verb_fn verb_shell, verb_attach;
