/* An origin's answer to one HTTP/1.x request, parsed by llhttp and written afresh for the guest as
 * it arrives, interim replies and trailers included. It does no I/O. */
#pragma once

#include "proxy/mask.h"

#include <llhttp.h>
#include <sys/types.h>

#define REPLY_HEAD_MAX KIB(128) /* also bounds the trailers */

/* What the request means for its reply. */
struct reply_terms {
    bool is_head, is_old; /* HEAD; HTTP/1.0 */
    bool wants_websocket, keep_alive;
    struct mask *mask; /* borrowed; NULL unless the request had secrets */
};

struct reply {
    bool started;    /* the final head has been written */
    bool done;       /* and all that follows it */
    bool switched;   /* the origin agreed to WebSocket */
    bool keep_alive; /* the connection can take another request */
    bool is_encoded; /* it has failed, since it could not be masked */

    /* Private. */
    struct reply_terms terms;
    llhttp_t llhttp;
    struct buf phrase, fields; /* each name and value ends with a NUL */
    size_t complete_bytes;     /* of `fields`: the rest is still arriving */
    bool chunked;              /* as it is written */
    bool ends_at_close;        /* by its head: a trailer can change llhttp's flags */
    struct buf *out;
    const char *problem;
};

/* It must not move until it is freed. */
void reply_init(struct reply *reply, struct reply_terms terms);
void reply_free(struct reply *reply);

/* Appends what the guest is to get. Returns how many bytes it used: all, unless the reply ends
 * first. Fails with ERR_PROTOCOL. */
ssize_t reply_feed(struct reply *reply, const char *data, size_t length, struct buf *out,
                   struct error *err);
/* At the orderly end of the input, which is how some replies end. */
void reply_end(struct reply *reply, struct buf *out);
