/* The options and verbs for ports and preview links. */
#pragma once

#include "verbs/verb_fn.h"

#define PORTS_OPTIONS(X)                                                                  \
    X(FORWARD_ADDRESS, "address", 0, "IP", "listen here instead of on 127.0.0.1 and ::1") \
    X(PREVIEW_LIFETIME, "lifetime", 0, "TIME",                                            \
      "how long the link works, such as 2h (default: 24h)")                               \
    X(PREVIEW_PUBLIC, "public", 0, NULL, "let anyone who knows its host name open it")    \
    X(PREVIEW_HOST, "host-header", 0, "HOST",                                             \
      "the Host that the server sees, such as localhost:3000")                            \
    X(PREVIEW_NO_WAKE, "no-wake", 0, NULL, "leave it to the idle rules whether a visit wakes it")

/* forward.c */
verb_fn verb_forward;

/* ports.c */
verb_fn verb_preview, verb_preview_ls, verb_preview_rm, verb_port_ls, verb_port_open,
    verb_port_close;
