/* JSON for tests, written with ' for ". */
#pragma once

#include "json/json.h"

#include <stdio.h>
#include <string.h>

static inline char *requote(const char *text)
{
    char *copy = xstrdup(text);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    return copy;
}

static inline json_t *quoted_json(const char *text)
{
    AUTO_FREE char *real = requote(text);
    json_t *value = NULL;
    struct error problem;
    if (json_parse(real, strlen(real), &value, &problem) < 0) {
        (void)fprintf(stderr, "%s: %s\n", real, problem.message);
        abort();
    }
    return value;
}
