/* Runs the parser over one response, and writes down all that it made of it. */
#pragma once

#include "http/tests/transcript.h"

/* Returns 1 if it was whole, 0 if more could follow, or the error. */
static inline int transcribe_response(const char *method, const char *data, size_t size,
                                      size_t step, struct buf *out)
{
    struct http_parser *parser = http_parser_new_response(method);
    struct error err;
    size_t arrived = 0;
    ssize_t n;
    while ((n = http_parse_head(parser, data, arrived, &err)) == 0 && arrive(&arrived, size, step))
        continue;
    if (n > 0) {
        const struct http_head *head = http_parser_head(parser);
        buf_printf(out, "%d%s", head->status, head->ends_at_close ? " to the end" : "");
        for (size_t i = 0; i < head->field_count; i++)
            buf_printf(out, " [%s=%s]", head->fields[i].name, head->fields[i].value);
        buf_puts(out, " ");
        size_t used = (size_t)n;
        while ((n = http_parse_body(parser, data + used, arrived - used, out, &err)) >= 0 &&
               !http_parser_is_done(parser) && arrive(&arrived, size, step))
            used += (size_t)n;
    }
    int result = n < 0 ? (int)n : http_parser_is_done(parser);
    http_parser_free(parser);
    return result;
}
