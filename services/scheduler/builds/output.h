/* Turns what a guest prints, in pieces of any size, into lines that are safe in SQL, JSON and a
 * terminal. Colours are dropped, and of a line that is redrawn only the last state stays. */
#pragma once

#include "base/buf.h"

/* A longer line is cut into several. */
#define OUTPUT_LINE_MAX_BYTES 2048

/* Zeroed is ready. */
struct output {
    char line[OUTPUT_LINE_MAX_BYTES + 4];
    size_t length;
    enum {
        OUTPUT_TEXT,
        OUTPUT_RETURNED, /* after a CR */
        OUTPUT_ESCAPED,
        OUTPUT_SEQUENCE
    } state;
};

typedef void output_fn(const char *line, void *arg);

void output_add(struct output *output, const void *data, size_t length, output_fn *emit, void *arg);
/* Emits an unfinished line. */
void output_end(struct output *output, output_fn *emit, void *arg);
