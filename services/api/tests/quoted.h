/* JSON for tests, written with single quotes. */
#pragma once

#include "json/json.h"

#include <string.h>

static inline json_t *quoted_json(const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);
    for (char *c = copy; (c = strchr(c, '\''));)
        *c = '"';
    json_t *value = NULL;
    struct error err;
    if (json_parse(copy, strlen(copy), &value, &err) < 0)
        abort();
    return value;
}
