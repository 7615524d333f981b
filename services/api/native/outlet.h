/* Where a session's events go: to an event stream, or to a WebSocket as text frames. */
#pragma once

#include "core/session.h"
#include "http/sse.h"
#include "http/websocket.h"
#include "native/call.h"

struct outlet {
    struct call *call;
    struct websocket *ws; /* NULL for an event stream */
    bool is_open;         /* until then, a failure can still be a response of its own */
    bool is_closed;       /* `closed` has been added */
    struct waitq opened;
    bool is_numbered; /* every event after `attached` has an id, as on a file watch */
    int64_t last_id;
};

/* None of these yields. Only an event stream shows an `id`, which may be SSE_NO_ID. */

/* Starts the response if need be. */
void outlet_open(struct outlet *outlet);
/* Opens it, and adds `attached`. */
void outlet_add_attached(struct outlet *outlet, enum session_kind kind, const char *session_id,
                         int64_t generation, const char *node_id);
/* SSE_NO_ID unless it is numbered. */
int64_t outlet_next_id(struct outlet *outlet);
/* Takes `fields`, an object or NULL, and puts "type" before them. */
void outlet_add(struct outlet *outlet, const char *type, int64_t id, json_t *fields);
/* The same for an event that is JSON already. */
void outlet_add_text(struct outlet *outlet, const char *type, int64_t id, const struct buf *event);
/* An `error`. With a NULL `code`, it has the contract's code that fits best. */
void outlet_add_error(struct outlet *outlet, const char *code, const struct error *err);
/* The last event: any that follow are dropped. */
void outlet_add_closed(struct outlet *outlet, const char *reason);
/* An `error`, then `closed`. ERR_CANCELED adds nothing: when the api stops, the stream is cut short
 * instead, and the client resumes elsewhere. */
void outlet_end_with_error(struct outlet *outlet, const char *code, const struct error *err);

/* Sends what was added, at the client's pace. Yields. A failure is final. */
int outlet_flush(struct outlet *outlet, struct error *err);
