/* The rules of a .dockerignore file. Paths are relative, with no "." and no slash at either end. */
#pragma once

#include "base/error.h"

/* Zeroed ignores nothing. */
struct ignore {
    char **patterns; /* each after a "!" or a space */
    size_t count;
    bool has_exceptions;
};

/* Fails with ERR_INVALID, naming the line. *ret needs ignore_free() whatever the result. */
int ignore_parse(const char *text, struct ignore *ret, struct error *err);
void ignore_free(struct ignore *ignore);

/* The last rule that matches the path, or a directory above it, decides. */
bool ignore_covers(const struct ignore *ignore, const char *path);
