/* Patterns that choose paths, much as in .gitignore.
 *
 * A pattern that begins with a slash is held against the whole path, one with a slash inside
 * against the part below the root, and any other against each name in that part. Within a name,
 * `*`, `?` and `[...]` are the shell's; a name that is `**` stands for any number of names. What
 * matches a directory matches all that is in it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* `path` is absolute, and `below_root` points into it. */
bool globs_match(char *const *patterns, size_t count, const char *path, const char *below_root);
