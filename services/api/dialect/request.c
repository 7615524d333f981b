#include "dialect/request.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "metrics/metrics.h"

#include <string.h>

METRIC_COUNTER(requests, "space_api_requests_total", "Requests, by route and status.", "route",
               "status");
METRIC_HISTOGRAM(durations, "space_api_request_seconds",
                 "How long requests took, a stream's whole life included.", "route");

void request_choose_id(struct http_exchange *exchange, char out[REQUEST_ID_MAX + 1])
{
    trace_begin(http_header(exchange, "x-request-id") ?: http_header(exchange, "x-correlation-id"),
                http_only_header(exchange, "traceparent"));
    text_copy(out, REQUEST_ID_MAX + 1, trace_current()->request_id);
    http_add_header(exchange, "x-request-id", out);
}

const char *request_bearer(const struct http_exchange *exchange)
{
    const char *header = http_header(exchange, "authorization");
    if (!header || strncasecmp(header, "bearer ", strlen("bearer ")) != 0)
        return NULL;
    header += strlen("bearer ");
    return header + strspn(header, " ");
}

const char *request_scheme(const struct http_exchange *exchange)
{
    bool is_secure =
        http_is_secure(exchange) || http_header_lists(exchange, "x-forwarded-proto", "https");
    return is_secure ? "https" : "http";
}

int request_read_body(struct http_exchange *exchange, size_t max_bytes, struct buf *out,
                      struct error *err)
{
    int r = http_read_all(exchange, max_bytes, out, err);
    if (r == ERR_TIMEOUT)
        return error_reason(err, ERR_INVALID, REASON_STATUS(408), "the body came too slowly");
    if (r == ERR_CLOSED)
        return error_set(err, ERR_INVALID, "the connection ended within the body");
    return r;
}

void request_respond(struct http_exchange *exchange, int status, const json_t *body)
{
    AUTO_BUF struct buf text = {0};
    if (body) {
        json_append(&text, body, 0);
        buf_puts(&text, "\n");
    }
    http_add_header(exchange, "Cache-Control", "no-store");
    http_respond(exchange, status, body ? "application/json" : NULL, text.data, text.length);
}

void request_count(const struct http_exchange *exchange, const char *route, const char *request_id,
                   const char *sandbox_id, int64_t start_us)
{
    char status[8];
    text_format(status, sizeof(status), "%d", http_status(exchange));
    metric_add(&requests, 1, route, status);
    metric_since(&durations, start_us, route);
    log_debug("request", LOG_TEXT("request_id", request_id), LOG_TEXT("route", route),
              LOG_TEXT("sandbox", sandbox_id), LOG_TEXT("status", status),
              LOG_INT("took_us", clock_us() - start_us));
    trace_end();
}
