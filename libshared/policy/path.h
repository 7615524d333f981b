/* Paths in the one form that is both matched and sent. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define PATH_PREFIX_MAX 2048

/* Appends the normal form of a path that has no query: dot segments are resolved, escapes of
 * letters, digits, '-', '_' and '~' are decoded, other escapes are in upper case, and what may not
 * stand in a URL is escaped. An empty path is "/".
 *
 * Fails with ERR_INVALID, appending nothing, for a path that servers split or resolve in
 * different ways. */
int path_normalize(const char *text, size_t length, struct buf *out, struct error *err);

/* The same for a rule's prefix, which is written with no escapes and no dot segments. */
int path_normalize_prefix(const char *text, size_t length, struct buf *out, struct error *err);

/* Whether the first `length` bytes of a normal path are whole segments. "/a/b" has the prefixes
 * "/", "/a", "/a/" and "/a/b". */
static inline bool path_breaks_at(const char *path, size_t length)
{
    return path[length - 1] == '/' || path[length] == '/' || path[length] == '\0';
}
