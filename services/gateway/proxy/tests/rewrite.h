/* Runs a whole message through the proxy's parsers, and gives what would be sent on. */
#pragma once

#include "proxy/authority.h"
#include "proxy/forward.h"
#include "proxy/reply.h"

#include <string.h>

/* Returns how many bytes the request took, or 0 if it is refused or incomplete. */
static inline size_t rewrite_request(const char *data, size_t size, struct buf *out)
{
    struct http_parser *parser = http_parser_new();
    const struct http_head *head = http_parser_head(parser);
    struct error err;
    struct target target = {0};
    struct authority claim;
    AUTO_BUF struct buf body = {0};
    size_t used = 0;

    ssize_t head_length = http_parse_head(parser, data, size, &err);
    const char *host = NULL;
    if (head_length > 0 && forward_split_target(head, &target, &err) == 0)
        host = target.authority ?: http_head_get(head, "host");
    if (host && authority_parse(host, strlen(host), &claim, &err) == 0) {
        ssize_t body_length =
            http_parse_body(parser, data + head_length, size - (size_t)head_length, &body, &err);
        char authority[AUTHORITY_TEXT_SIZE];
        authority_format(&claim, authority);
        forward_request_head(head, target.path, authority, (struct added_fields){0}, out);
        forward_content(body.data, body.length, head->chunked, out);
        buf_puts(out, head->chunked ? "0\r\n\r\n" : "");
        if (body_length >= 0 && http_parser_is_done(parser))
            used = (size_t)(head_length + body_length);
    }
    free(target.authority);
    http_parser_free(parser);
    return used;
}

/* Feeds `step` bytes at a time, then the end. Returns how many the reply took, 0 if it is
 * incomplete, or an error. */
static inline ssize_t rewrite_reply(const char *data, size_t size, size_t step,
                                    struct reply_terms terms, struct buf *out)
{
    struct reply reply;
    reply_init(&reply, terms);
    ssize_t used = 0;
    while (used >= 0 && (size_t)used < size && !reply.done) {
        struct error err;
        ssize_t more = reply_feed(&reply, data + used, MIN(step, size - (size_t)used), out, &err);
        used = more < 0 ? more : used + more;
    }
    if (used >= 0)
        reply_end(&reply, out);
    reply_free(&reply);
    return reply.done ? used : MIN(used, 0);
}
