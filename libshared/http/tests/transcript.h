/* Runs the parser over a connection's bytes, and writes down all that it made of them. */
#pragma once

#include "http/parser.h"

/* Adds `step` bytes to what has arrived. False if nothing was left. */
static inline bool arrive(size_t *arrived, size_t size, size_t step)
{
    bool any = *arrived < size;
    *arrived = MIN(*arrived + step, size);
    return any;
}

/* Returns how many requests were whole, or the error that ended them. */
static inline int transcribe(const char *data, size_t size, size_t step, struct buf *out)
{
    size_t used = 0, arrived = 0;
    for (int count = 0;; count++) {
        struct http_parser *parser = http_parser_new();
        struct error err;
        ssize_t n;
        while ((n = http_parse_head(parser, data + used, arrived - used, &err)) == 0 &&
               arrive(&arrived, size, step))
            continue;

        bool is_whole = false;
        if (n > 0) {
            used += (size_t)n;
            const struct http_head *head = http_parser_head(parser);
            buf_printf(out, "%s %s", head->method, head->target);
            for (size_t i = 0; i < head->field_count; i++)
                buf_printf(out, " [%s=%s]", head->fields[i].name, head->fields[i].value);
            buf_puts(out, " ");
            while ((n = http_parse_body(parser, data + used, arrived - used, out, &err)) >= 0) {
                used += (size_t)n;
                is_whole = http_parser_is_done(parser);
                if (is_whole || !arrive(&arrived, size, step))
                    break;
            }
            buf_puts(out, "|");
        }
        http_parser_free(parser);
        if (!is_whole)
            return n < 0 ? (int)n : count;
    }
}
