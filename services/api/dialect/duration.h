/* Durations: a positive decimal number and one unit of s, m, h or d, such as "2.5h". */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Rounds up to a whole millisecond. */
bool duration_parse(const char *text, int64_t *ret_ms);
/* False too unless it comes to whole seconds. */
bool duration_parse_seconds(const char *text, int64_t *ret_s);
