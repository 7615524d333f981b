/* What happens to every request, whichever dialect it is in. */
#pragma once

#include "base/trace.h"
#include "dialect/fault.h"
#include "http/server.h"

enum phase {
    PHASE_STARTING, /* the core is not ready: routes that need it answer 503 */
    PHASE_SERVING,
    PHASE_DRAINING,
};

struct listener {
    enum plane plane;
    const enum phase *phase;
};

/* Begins the request's trace with the client's ids, or new ones, and adds the request's id to the
 * response. Does not yield. */
void request_choose_id(struct http_exchange *exchange, char out[REQUEST_ID_MAX + 1]);
/* The token of an Authorization: Bearer header, or NULL. Does not yield. */
const char *request_bearer(const struct http_exchange *exchange);
/* "http" or "https", as the client or a proxy in front says. Does not yield. */
const char *request_scheme(const struct http_exchange *exchange);
/* http_read_all(), with errors that blame the client. */
int request_read_body(struct http_exchange *exchange, size_t max_bytes, struct buf *out,
                      struct error *err);
/* `body` may be NULL. */
void request_respond(struct http_exchange *exchange, int status, const json_t *body);
/* Counts and logs one that has been answered, and ends its trace. Does not yield. */
void request_count(const struct http_exchange *exchange, const char *route, const char *request_id,
                   const char *sandbox_id, int64_t start_us);
