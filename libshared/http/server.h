/* An HTTP/1.1 server with a coroutine for each connection.
 *
 * A handler runs once the head has arrived, so it can refuse a request before the body is sent.
 * It must respond, once. At the connection limit a newcomer takes the place of the connection
 * that has waited longest for its client, so idle and stalled clients lock nobody out. */
#pragma once

#include "base/buf.h"
#include "http/parser.h"
#include "http/url.h"

#include <sys/types.h>

struct http_server;
/* One request and its response. It, and all that is read from it, lives until the handler returns.
 */
struct http_exchange;

/* A limit of zero means the default. */
struct http_options {
    void (*handle)(struct http_exchange *exchange, void *arg);
    /* Optional. Answers a request whose head is malformed, too large or late, with `status`. Its
     * method and path may be "". */
    void (*refuse)(struct http_exchange *exchange, int status, const char *message, void *arg);
    /* Optional. Asked about a target that url_parse() refuses. If true, the request is handled all
     * the same, with its path left undecoded and no parameters: for proxies. */
    bool (*is_opaque)(const struct http_exchange *exchange, void *arg);
    void *arg;
    const struct http_tls *tls; /* of http/tls.h, or NULL for cleartext */

    size_t max_connections;   /* 64 */
    int64_t idle_timeout_ms;  /* between requests; 120 s */
    int64_t read_timeout_ms;  /* for a whole head, and for each piece of a body; 30 s */
    int64_t write_timeout_ms; /* for the client to take any of a response; 30 s */
    int64_t heartbeat_ms;     /* of silence before an event stream gets a comment; 15 s */
};

/* Addresses are those of loop/io.h. The first form has the default limits. */
int http_server_start(const char *address,
                      void (*handle)(struct http_exchange *exchange, void *arg), void *arg,
                      struct http_server **ret, struct error *err);
int http_server_start_with(const char *address, const struct http_options *options,
                           struct http_server **ret, struct error *err);
/* Waits until no handler is at work, event streams aside. Responses now close their connections. */
void http_server_drain(struct http_server *server, int64_t deadline);
/* Cancels the handlers and waits for them. Accepts NULL. */
void http_server_stop(struct http_server *server);

const char *http_method(const struct http_exchange *exchange);
/* Percent-decoded, without the query. */
const char *http_path(const struct http_exchange *exchange);
const struct url *http_url(const struct http_exchange *exchange);
/* The first header of this name, in any case, or NULL. It may be any bytes but controls. */
const char *http_header(const struct http_exchange *exchange, const char *name);
/* The same, but NULL if there are several. */
const char *http_only_header(const struct http_exchange *exchange, const char *name);
/* The request as it came: its raw target, all its headers, and its framing (http/parser.h).
 * In `refuse` it may be NULL. */
const struct http_head *http_request_head(const struct http_exchange *exchange);
/* Whether a header of this name lists the item between its commas, in any case. */
bool http_header_lists(const struct http_exchange *exchange, const char *name, const char *item);
/* The client's IP address; "" on a unix socket. */
const char *http_peer(const struct http_exchange *exchange);

/* Whether the request came in TLS. */
bool http_is_secure(const struct http_exchange *exchange);
/* Gives the request's headers of this name another value, which must last as long as the exchange,
 * or removes them if that is NULL. */
void http_override_header(struct http_exchange *exchange, const char *name, const char *value);

/* Appends the next piece of the body to *out, and returns its length, or 0 at the end. Yields.
 * Fails with ERR_INVALID, ERR_TIMEOUT, ERR_CLOSED or ERR_CANCELED. */
ssize_t http_read(struct http_exchange *exchange, struct buf *out, struct error *err);
/* Lets each http_read() of this request wait so long, in place of read_timeout_ms. */
void http_set_patience(struct http_exchange *exchange, int64_t timeout_ms);
/* Appends the whole body. Also fails with ERR_TOO_LARGE, before reading if the head shows it. */
int http_read_all(struct http_exchange *exchange, size_t max_bytes, struct buf *out,
                  struct error *err);

/* Adds a header to the response that is yet to be sent. The value must hold no CR or LF. */
void http_add_header(struct http_exchange *exchange, const char *name, const char *value);
/* Sends the whole response. `content_type` is NULL for none. Yields. A client that has gone is no
 * concern of the handler's, so this cannot fail. */
void http_respond(struct http_exchange *exchange, int status, const char *content_type,
                  const void *body, size_t length);
/* The response's status, or 0 if none has been sent. */
int http_status(const struct http_exchange *exchange);
