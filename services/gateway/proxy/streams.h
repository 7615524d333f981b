/* The streams of an HTTP/2 connection, each paired with one to the origin. It touches no socket. */
#pragma once

#include "proxy/session.h"

#include <nghttp2/nghttp2.h>

#define STREAMS_MAX 128

enum side {
    GUEST,
    ORIGIN,
};

struct streams {
    struct session *session;
    nghttp2_session *peers[2]; /* by side */
    LIST_HEAD(, stream) all;
    size_t count;
    bool turned_away; /* a request came after the origin had stopped taking them */
};

/* Makes both peers. Feeding the guest's yields while the origin is dialled. The structure must not
 * move. */
void streams_open(struct streams *streams, struct session *session);
void streams_close(struct streams *streams);

/* Whether there are streams, and all that is left of each is to deliver a reply. */
bool streams_are_draining(const struct streams *streams);

/* The origin's connection has ended. Whole replies are still delivered; the others are reset. */
void streams_lose_origin(struct streams *streams);
