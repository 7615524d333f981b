/* JSON, by jansson, with a parser that is safe for outside bytes on a coroutine's stack. */
#pragma once

#include "base/buf.h"

#include <jansson.h>

#define JSON_DEPTH_MAX 64

#define AUTO_JSON AUTO(json_free_pointer)

static inline void json_free_pointer(json_t **value)
{
    json_decref(*value);
}

/* Parses one value of any type, after an optional BOM; the caller owns *ret. Bound the length
 * first. Fails with ERR_INVALID for bad syntax or UTF-8, a repeated key, a NUL in a string, or
 * nesting beyond JSON_DEPTH_MAX. */
int json_parse(const char *text, size_t length, json_t **ret, struct error *err);
/* Also refuses more than max_items array elements and object members in all. An empty array or
 * object counts as having one. */
int json_parse_at_most(const char *text, size_t length, size_t max_items, json_t **ret,
                       struct error *err);

/* Appends the value without white space. `flags` are jansson's, such as JSON_SORT_KEYS. */
void json_append(struct buf *out, const json_t *value, size_t flags);
/* The same as a string, which the caller frees. */
char *json_format(const json_t *value);

/* A new string with U+FFFD for each byte of malformed UTF-8, or JSON's null for NULL. */
json_t *json_text(const char *text);

/* An object's member if it is a string, else NULL. Accepts any value, and NULL. */
const char *json_get_text(const json_t *object, const char *key);
