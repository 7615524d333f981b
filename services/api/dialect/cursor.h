/* Page cursors: "pc1_<position>.<check>", both in URL-safe base64.
 *
 * The check ties a cursor to its kind of collection and catches damage. It is no secret: a position
 * grants nothing, and is validated like any other input. */
#pragma once

#include "base/buf.h"

#define CURSOR_MAX 4096

/* The caller frees both results. */
char *cursor_encode(const char *collection, const char *position);
/* NULL unless cursor_encode() gives this cursor for some position in UTF-8. */
char *cursor_decode(const char *collection, const char *cursor);
