/* The Connect protocol, with JSON messages: errors, deadlines and streams. */
#pragma once

#include "e2b/call.h"
#include "e2b/envd/listing.h"

/* Reasons of this dialect's own. */
#define REASON_DATA_LOST "data=lost" /* with ERR_PRECONDITION */

/* A route's `fail`: for a call with one message each way, for a stream, and for /files. */
void connect_fail(struct e2b_call *call, const struct error *err);
void connect_fail_stream(struct e2b_call *call, const struct error *err);
void connect_fail_plain(struct e2b_call *call, const struct error *err);

/* Responds with an object whose one member is the listing. */
int connect_reply_listing(struct e2b_call *call, const char *name, struct listing *listing,
                          struct error *err);

/* What Connect-Timeout-Ms says; 0 for no limit. Does not yield. */
int connect_timeout(const struct e2b_call *call, int64_t *ret_ms, struct error *err);
/* Fills in the error for a call that has run out of that time. Does not yield. */
int connect_expired(struct error *err);

struct connect_stream {
    struct e2b_call *call;
    int64_t timeout_ms, deadline; /* 0 and NO_DEADLINE for none */
    int64_t keepalive_ms, keepalive_due;
    struct buf out; /* frames that are yet to be sent */

    struct buf in;
    size_t in_used;
};

#define AUTO_STREAM AUTO(connect_free)

/* Reads the request's headers. The stream may be freed whatever the result. Does not yield. */
int connect_open(struct connect_stream *stream, struct e2b_call *call, struct error *err);
void connect_free(struct connect_stream *stream);

/* Returns 1 and the client's next message, which the caller owns, or 0 after the last. */
int connect_receive(struct connect_stream *stream, size_t max_bytes, json_t **ret,
                    struct error *err);
/* The same for what has arrived already: 0 if that holds no whole message. Does not yield. */
int connect_take(struct connect_stream *stream, size_t max_bytes, json_t **ret, struct error *err);
/* For a request that is one message. From then on, a client that leaves cancels the handler. */
int connect_receive_only(struct connect_stream *stream, json_t **ret, struct error *err);

/* Takes the message, and adds it to those that are to be sent. Does not yield. */
void connect_add(struct connect_stream *stream, json_t *message);
int connect_flush(struct connect_stream *stream, struct error *err);
/* When a stream that waits must call connect_tend(). Does not yield. */
int64_t connect_wake_time(const struct connect_stream *stream);
/* Fails once the deadline has passed. Else it sends what was added or, if one is due, `keepalive`,
 * which is a message's text. */
int connect_tend(struct connect_stream *stream, const char *keepalive, struct error *err);

/* Ends the stream with a handler's result, and gives what the handler is to return. */
int connect_end(struct connect_stream *stream, int result, struct error *err);
