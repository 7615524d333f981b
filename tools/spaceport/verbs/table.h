/* Every verb of the command, in the order of the help. */
#pragma once

#include "verbs/verbs.h"

struct verb {
    const char *name; /* one word or two */
    const char *summary;
    /* Either it has a command line of its own, ... */
    int (*main)(int argc, char **argv);
    /* ... or it is parsed here. */
    verb_fn *run;
    const char *operands;
    struct syntax syntax;
    const char *notes;
    const char *hint;    /* follows a mistake in its command line */
    const char *heading; /* on the first verb of a group */
};

/* Ends with a NULL name. */
extern const struct verb verbs[];
