/* A parser of server-sent events, as the HTML standard defines them. It takes bytes in pieces of
 * any size. An event that the stream leaves unfinished is never delivered. */
#pragma once

#include "base/buf.h"

#include <jansson.h>

/* Of a line, and of an event's data. */
#define SSE_MAX_BYTES MIB(4)

/* Zeroed is ready. */
struct sse_parser {
    /* The event, once sse_parse() has returned 1 and until it is called again. */
    struct buf data;
    struct buf id; /* empty unless this very event has one */

    struct buf line;
    bool after_cr;
    bool past_first_line;
    bool delivered;
};

/* Consumes input up to the end of the next event, advancing *input and *length. Returns 1 for an
 * event and 0 when it needs more input. Fails with ERR_TOO_LARGE. */
int sse_parse(struct sse_parser *parser, const char **input, size_t *length, struct error *err);
void sse_parser_free(struct sse_parser *parser);

/* The delivered event's data, which the caller owns. Fails unless it is JSON, as all of the API's
 * are, and its id is empty or a number of at most id_max_length digits. */
int sse_read_event(const struct sse_parser *parser, size_t id_max_length, json_t **ret,
                   struct error *err);
