/* A feed (core/feed.h) as a response: a page of it, or server-sent events. */
#pragma once

#include "core/feed.h"
#include "native/call.h"

#define EVENT_TYPE_SIZE 32

struct feed_form {
    const char *collection;
    int (*open)(const char *org_id, const char *id, int64_t after, struct feed *ret,
                struct error *err);
    /* Also gives the event's name in a stream. */
    json_t *(*render)(const PGresult *rows, int row, char type[EVENT_TYPE_SIZE]);
};

/* Responds and returns 0, or fails without having responded. */
int feed_reply(struct call *call, const struct feed_form *form, const char *id, bool as_stream,
               struct error *err);
