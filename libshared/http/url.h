/* Request targets: a path and a query, percent-decoded. */
#pragma once

#include "base/error.h"

#define URL_PARAMS_MAX 128

struct url_param {
    const char *key;
    const char *value; /* "" when there is no '=' */
};

/* All of its strings are well-formed UTF-8 without NUL. Zeroed may be freed. */
struct url {
    const char *path; /* starts with '/'; dot segments are left as they are */
    struct url_param *params;
    size_t param_count;
    char *storage;
};

/* Takes "/path?query" or "http://host/path?query". Fails with ERR_INVALID for any other form, a
 * fragment, a bad escape, too many parameters, or an escaped '/' or control character in the path.
 */
int url_parse(const char *target, struct url *ret, struct error *err);
void url_free(struct url *url);

/* The first value with this key, or NULL. */
const char *url_param(const struct url *url, const char *key);
