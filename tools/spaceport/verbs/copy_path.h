/* The operands of `cp`. Nothing here looks at a disk. */
#pragma once

#include <stdbool.h>

struct copy_path {
    char *sandbox;     /* NULL for a local path */
    const char *whole; /* the path as it was typed */
    char *parent;
    char *name; /* "." for a path such as "a/.", "/" or "..", which stands for its contents */
    bool ends_in_slash;
};

/* An operand is SANDBOX:PATH if it has a colon before any slash, and does not begin with a dot. */
struct copy_path copy_path_parse(const char *operand);
void copy_path_free(struct copy_path *path);
