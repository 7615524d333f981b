/* Strings: comparing, copying, numbers, hex, UTF-8. */
#pragma once

#include "base/error.h"

bool text_equal(const char *a, const char *b);
/* What follows the prefix, or NULL when the text does not start with it. */
const char *text_after(const char *text, const char *prefix);
/* Whether the text has 1 to max_length bytes, all from the alphabet. */
bool text_is_made_of(const char *text, const char *alphabet, size_t max_length);

#define TEXT_DIGITS "0123456789"
#define TEXT_HEX TEXT_DIGITS "abcdef"
#define TEXT_LOWER "abcdefghijklmnopqrstuvwxyz"
#define TEXT_UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* Both always end the result with a NUL, and return false if they had to cut it short. */
bool text_copy(char *out, size_t size, const char *text);
bool text_format(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3);

/* Drops a leading BOM and white space at both ends, in place. */
char *text_trim(char *text);
/* Changes ASCII letters only, in place. Returns the text. */
char *text_lower(char *text);

/* Decimal digits only: no sign, space or base prefix. False if malformed or above max. */
bool text_to_u64(const char *text, uint64_t max, uint64_t *ret);

/* Writes 2 * length lowercase digits and a NUL. */
void text_hex(char *out, const void *data, size_t length);

/* The length of the well-formed UTF-8 character at the start, or 0. */
size_t text_utf8_char(const char *text, size_t length);
bool text_is_utf8(const char *text, size_t length);
/* Whether a well-formed character is a C0 or C1 control, or DEL. */
bool text_is_control(const char *character);
/* Replaces control characters and malformed UTF-8 by '?', in place, so that the text is safe in
 * JSON, SQL and a terminal. */
void text_sanitize(char *text);
