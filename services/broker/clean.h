/* What a gateway reports, made fit to store. The guest chose the text, and it will be shown in
 * terminals. */
#pragma once

#include "base/clock.h"
#include "base/text.h"
#include "json/json.h"

#define TOKEN_SIZE 64
#define TEXT_SIZE 513
#define CLOCK_SKEW_MAX_MS (24 * 60 * 60 * 1000)

static inline json_t *clean_text(const char *text, size_t size)
{
    char copy[TEXT_SIZE];
    text_copy(copy, MIN(size, sizeof(copy)), text);
    text_sanitize(copy);
    return json_string(copy);
}

/* The present stands in for a time that cannot be right. */
static inline json_t *clean_time(int64_t unix_ms)
{
    int64_t now_ms = clock_unix_ms();
    char text[RFC3339_SIZE];
    clock_format(unix_ms > 0 && unix_ms < now_ms + CLOCK_SKEW_MAX_MS ? unix_ms : now_ms, text);
    return json_string(text);
}
