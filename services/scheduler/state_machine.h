/* The states of a sandbox, and what each operation does in each of them. */
#pragma once

#include "base/error.h"

struct transition {
    const char *verb;
    const char *from;   /* NULL for any state that no earlier row names */
    const char *during; /* the state while the step runs; NULL if there is nothing to do */
    const char *to;
    /* The state when the step fails for good. NULL means that it never does: it is tried again
     * for as long as it takes. */
    const char *on_failure;
};

/* Fails with ERR_CONFLICT if the verb does not apply in that state. */
int transition_find(const char *verb, const char *state, const struct transition **ret,
                    struct error *err);
