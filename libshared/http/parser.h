/* One HTTP/1.x request or response, parsed by llhttp behind checks of our own. It does no I/O.
 *
 * Whatever two parsers could frame differently is refused: bare CR or LF, folded headers, empty
 * header names, a missing or repeated Host, any Transfer-Encoding but "chunked" on HTTP/1.1, and
 * framing fields in trailers. After an error the connection must be closed. */
#pragma once

#include "base/buf.h"

#include <sys/types.h>

#define HTTP_HEAD_MAX KIB(32) /* also bounds a chunk's extensions, and the trailers */
#define HTTP_HEADERS_MAX 100

struct http_field {
    const char *name;
    const char *value; /* without the white space around it */
};

struct http_head {
    const char *method, *target; /* of a request */
    int status;                  /* of a response: 100 to 999 */
    int minor_version;
    struct http_field fields[HTTP_HEADERS_MAX];
    size_t field_count;
    bool keep_alive;
    bool expects_continue;
    bool chunked;
    bool ends_at_close;      /* a response whose body is all that follows: it is never done */
    uint64_t content_length; /* 0 if absent or chunked */
};

struct http_parser;

struct http_parser *http_parser_new(void);
/* For one response to a request with this method. An interim response is one of its own. */
struct http_parser *http_parser_new_response(const char *method);
/* Accepts NULL. */
void http_parser_free(struct http_parser *parser);

/* Takes all the bytes that have arrived so far. Returns 0 if they end within the head, to be
 * called again with more; else the head's length. Fails with ERR_TOO_LARGE or ERR_INVALID. */
ssize_t http_parse_head(struct http_parser *parser, const char *data, size_t length,
                        struct error *err);
/* Once http_parse_head() has returned a length. It lives as long as the parser. */
const struct http_head *http_parser_head(const struct http_parser *parser);

/* Takes the next bytes after the head, and appends the content among them to *out. Returns how
 * many it used: all of them, unless the message ends first. Fails with ERR_INVALID. */
ssize_t http_parse_body(struct http_parser *parser, const char *data, size_t length,
                        struct buf *out, struct error *err);
bool http_parser_is_done(const struct http_parser *parser);

/* As http_override_header() in http/server.h. */
void http_parser_override(struct http_parser *parser, const char *name, const char *value);

/* The first field of this name, in any case, or NULL. */
const char *http_head_get(const struct http_head *head, const char *name);
size_t http_head_count(const struct http_head *head, const char *name);
