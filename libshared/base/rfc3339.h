/* Reads times as clock_format() writes them, and in the other forms of RFC 3339. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Digits beyond the microsecond are dropped. */
bool rfc3339_parse(const char *text, int64_t *ret_unix_us);
