#pragma once

#include "client/sse.h"

/* Feeds the parser `step` bytes at a time, and appends "[id|data]" for each event. */
static inline int transcribe(const char *text, size_t length, size_t step, struct buf *out)
{
    AUTO(sse_parser_free) struct sse_parser parser = {0};
    for (size_t offset = 0; offset < length; offset += step) {
        const char *input = text + offset;
        size_t left = MIN(step, length - offset);
        struct error err;
        for (int result; (result = sse_parse(&parser, &input, &left, &err)) != 0;) {
            if (result < 0)
                return result;
            buf_printf(out, "[%s|", buf_text(&parser.id));
            buf_append(out, parser.data.data, parser.data.length);
            buf_puts(out, "]");
        }
    }
    return 0;
}
