/* What a piece of work is being done for: a request's id, and its W3C trace context.
 *
 * Each coroutine has one, which log lines and gRPC calls take by themselves. coro_start() and
 * loop_offload() hand it on; a member of a group begins with none. We record no spans, so the
 * parent's id passes through unchanged. */
#pragma once

#include <stdbool.h>

#define REQUEST_ID_MAX 128
#define TRACE_ID_LENGTH 32
#define TRACE_ID_OFFSET 3
#define TRACEPARENT_LENGTH 55

/* Zeroed is none. */
struct trace {
    char request_id[REQUEST_ID_MAX + 1];
    char traceparent[TRACEPARENT_LENGTH + 1];
};

bool trace_request_id_is_valid(const char *text);
/* Gives the header in the form of version 00. False if it is malformed. */
bool trace_parse_parent(const char *text, char out[TRACEPARENT_LENGTH + 1]);

/* These change the current one, and so need a coroutine. */

/* Makes up whichever of the two is NULL or malformed. */
void trace_begin(const char *request_id, const char *traceparent);
/* The same for work that was stored. What nobody asked for is named after its own UUID, so that all
 * attempts at it agree. */
void trace_resume(const char *request_id, const char *traceparent, const char *uuid);
void trace_end(void);

/* NULL if there is none. */
const struct trace *trace_current(void);

/* For the loop: where this thread's current one is kept from now on, or NULL. */
void trace_keep_in(struct trace *place);
