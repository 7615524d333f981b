/* Reads a command line's options and operands in order, and names the mistakes in it. */
#pragma once

#include "base/error.h"

struct flag {
    int id;            /* the caller's own */
    const char *name;  /* without the dashes */
    char letter;       /* or 0 */
    const char *value; /* its name in the help, or NULL if it takes none */
    const char *help;
};

/* argv[0] is the verb. Only one reader may be under way at a time. */
struct flags_reader {
    const struct flag *flags;
    size_t count;
    int argc;
    char **argv;
    int next; /* 0 at first, and then the index of the first word that is unread */
};

/* Returns 1 with an option and its value, which is "" if it takes none, or with NULL and an
 * operand. Returns 0 at the end and after "--". *ret_value points into argv. */
int flags_next(struct flags_reader *reader, const struct flag **ret, const char **ret_value,
               struct error *err);

/* Whether `typed` is one slip of the finger away from `wanted`. */
bool flags_is_typo(const char *typed, const char *wanted);
