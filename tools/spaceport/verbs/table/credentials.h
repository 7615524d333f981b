/* The options and verbs for secrets. */
#pragma once

#include "verbs/verb_fn.h"

#define CREDENTIALS_OPTIONS(X)                                                                    \
    X(SECRET_HOST, "host", 0, "NAME", "where it may be sent: NAME or *.NAME; repeatable")         \
    X(SECRET_FILE, "file", 0, "FILE", "read the value from this, not from standard input")        \
    X(SECRET_STORE, "from", 0, "LOCATOR", "leave the value in ARN[#FIELD] or vault:PATH[#FIELD]") \
    X(SECRET_SCOPE, "scope", 0, "SCOPE", "organization, project[:NAME], user or sandbox:NAME")    \
    X(SECRET_RATE, "rate", 0, "N/TIME", "allow so many requests, such as 100/1m")                 \
    X(SECRET_EXPIRES, "expires", 0, "TIME", "after 12h, 30d, ..., at an RFC 3339 time, or `never`")

verb_fn verb_secret_create, verb_secret_ls, verb_secret_rotate, verb_secret_revoke;
