/* Reading the server's JSON, in which any field may be missing or of another type. */
#pragma once

#include "base/buf.h"

#include <jansson.h>

/* The string under the key, or "". */
const char *reply_text(const json_t *object, const char *key);

/* The whole number under the key if it is not negative, or 0. */
uint64_t reply_count(const json_t *object, const char *key);

/* The string under the key if it can stand in a path or a header as it is, or NULL. */
const char *reply_token(const json_t *object, const char *key);

/* Fills *err from a response that is not a success, in any of the API's error shapes or in none.
 * Returns whether the same request may well succeed a little later. */
bool reply_error(long status, const struct buf *body, struct error *err);

/* Fills *err from the record of an operation that did not succeed, and returns its code. */
int reply_operation_error(const json_t *operation, struct error *err);
