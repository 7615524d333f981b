/* Matches a path against a route's pattern (native/routes.h). */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define CAPTURES_MAX 3

struct capture {
    const char *name; /* into the pattern, at its '{' */
    const char *value;
    size_t length;
};

struct captures {
    struct capture items[CAPTURES_MAX];
    size_t count;
    const char *rest; /* what a last "*" stands for, or NULL */
};

bool pattern_match(const char *pattern, const char *path, struct captures *ret);
