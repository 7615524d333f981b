/* The heads of messages to and from a server in a guest, written afresh. No token or cookie of ours
 * goes in, and nothing comes out that would reach beyond the server's own origin. It does no I/O.
 */
#pragma once

#include "http/parser.h"

#define ATTACH_TOKEN_PREFIX "dpt_"
#define PREVIEW_TOKEN_PREFIX "pvt_"
#define PREVIEW_COOKIE "spaceport_preview"
/* Browsers take a cookie with this prefix only from its own host, over HTTPS. */
#define PREVIEW_SECURE_COOKIE "__Host-" PREVIEW_COOKIE
#define HOST_HEADER_MAX 255

struct proxy_terms {
    const char *target;      /* the path and query for the server */
    const char *scheme;      /* that the client used: "http" or "https" */
    const char *host;        /* that the client used */
    const char *prefix;      /* of the client's path, which the server does not see; or "" */
    const char *peer;        /* the client's address, or "" */
    const char *host_header; /* for the server, or NULL for `host` */
    bool tells_host;         /* X-Forwarded-Host is sent beside a `host_header` too */
    bool has_tls;            /* the server speaks HTTPS */
    bool is_cdp;
    bool is_private; /* by a cookie, which shared caches do not heed */
    /* Optional: more fields of the client's that the server must not get, and one that it must. */
    bool (*is_withheld)(const struct http_field *field);
    struct http_field added;
};

/* Whether it is a name or an address, with or without a port. */
bool proxy_host_is_valid(const char *host);
/* Whether the text has an attach token, a preview token or an API key in E2B's form anywhere in it.
 */
bool proxy_holds_token(const char *text);
/* The attach token among the subprotocols of a handshake, which the caller frees, or NULL. */
char *proxy_offered_token(const char *protocols);
/* The next value of our cookie in a Cookie header, which the caller frees, or NULL. Moves *rest. */
char *proxy_next_cookie(const char **rest);

void proxy_write_request(const struct http_head *request, const struct proxy_terms *terms,
                         struct buf *out);
/* The value that the client gets for a field of the reply, which the caller frees, or NULL. */
char *proxy_reply_value(const struct http_head *reply, const struct http_field *field,
                        const struct proxy_terms *terms);
/* Makes the WebSocket URLs in a reply of Chrome's /json routes lead through the proxy. */
void proxy_rewrite_cdp(const struct buf *body, const struct proxy_terms *terms, struct buf *out);
