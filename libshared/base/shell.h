/* Text for a POSIX shell to read. */
#pragma once

#include "base/buf.h"

/* Appends the text as one word, in quotes unless it needs none. The cache keys of recipes' steps
 * depend on the exact result. */
void shell_quote(const char *text, struct buf *out);
/* Appends "export NAME=VALUE", without a line end. The name is not quoted. */
void shell_export(const char *name, const char *value, struct buf *out);
