/* What a handler does with its request: read it, and respond. */
#include "http/connection.h"

#include "base/text.h"
#include "http/hop.h"

#include <assert.h>
#include <string.h>
#include <time.h>

/* A body that is held in memory must keep up this rate, after a grace of one read timeout. */
#define BODY_MIN_BYTES_PER_MS 8

const char *http_method(const struct http_exchange *exchange)
{
    return exchange->head ? exchange->head->method : "";
}

const char *http_path(const struct http_exchange *exchange)
{
    return exchange->url.path ?: "";
}

const struct url *http_url(const struct http_exchange *exchange)
{
    return &exchange->url;
}

const char *http_header(const struct http_exchange *exchange, const char *name)
{
    return exchange->head ? http_head_get(exchange->head, name) : NULL;
}

const char *http_only_header(const struct http_exchange *exchange, const char *name)
{
    bool is_single = exchange->head && http_head_count(exchange->head, name) == 1;
    return is_single ? http_head_get(exchange->head, name) : NULL;
}

const struct http_head *http_request_head(const struct http_exchange *exchange)
{
    return exchange->head;
}

bool http_header_lists(const struct http_exchange *exchange, const char *name, const char *item)
{
    return exchange->head && hop_lists(exchange->head, name, item);
}

const char *http_peer(const struct http_exchange *exchange)
{
    return exchange->connection->peer;
}

bool http_is_secure(const struct http_exchange *exchange)
{
    return exchange->connection->ssl != NULL;
}

void http_override_header(struct http_exchange *exchange, const char *name, const char *value)
{
    http_parser_override(exchange->parser, name, value);
}

int http_status(const struct http_exchange *exchange)
{
    return exchange->status;
}

static int parse_input(struct http_exchange *exchange, struct buf *out, struct error *err)
{
    struct buf *input = &exchange->connection->input;
    if (input->length == 0)
        return 0;
    ssize_t used = http_parse_body(exchange->parser, input->data, input->length, out, err);
    if (used < 0)
        return (int)used;
    buf_consume(input, (size_t)used);
    return 0;
}

static ssize_t read_piece(struct http_exchange *exchange, struct buf *out, int64_t deadline,
                          struct error *err)
{
    static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
    struct connection *connection = exchange->connection;
    size_t before = out->length;
    bool is_bulk = exchange->head->chunked || exchange->head->content_length > BULK_READ_SIZE;
    int r = 0;
    if (!exchange->body_started && exchange->head->expects_continue &&
        !http_parser_is_done(exchange->parser))
        r = connection_write(connection, go_on, strlen(go_on), err);
    exchange->body_started = true;

    while (r == 0 && (r = parse_input(exchange, out, err)) == 0) {
        if (out->length > before || http_parser_is_done(exchange->parser))
            return (ssize_t)(out->length - before);
        r = connection_read_up_to(connection, is_bulk ? BULK_READ_SIZE : READ_SIZE, deadline, err);
    }
    exchange->keep_alive = false;
    return r;
}

void http_set_patience(struct http_exchange *exchange, int64_t timeout_ms)
{
    exchange->patience_ms = timeout_ms;
}

ssize_t http_read(struct http_exchange *exchange, struct buf *out, struct error *err)
{
    struct connection *connection = exchange->connection;
    connection_set_waiting(connection, true);
    int64_t timeout_ms = exchange->patience_ms ?: connection->server->options.read_timeout_ms;
    ssize_t length = read_piece(exchange, out, deadline_in(timeout_ms), err);
    connection_set_waiting(connection, false);
    return length;
}

int http_read_all(struct http_exchange *exchange, size_t max_bytes, struct buf *out,
                  struct error *err)
{
    struct connection *connection = exchange->connection;
    int64_t timeout_ms = connection->server->options.read_timeout_ms;
    int64_t grace_end = deadline_in(timeout_ms);
    uint64_t total = 0;
    ssize_t length = 1;

    connection_set_waiting(connection, true);
    while (length > 0 && MAX(total, exchange->head->content_length) <= max_bytes) {
        int64_t too_slow = grace_end + (int64_t)(total / BODY_MIN_BYTES_PER_MS);
        int64_t stalled = deadline_in(timeout_ms);
        length = read_piece(exchange, out, MIN(too_slow, stalled), err);
        total += length > 0 ? (uint64_t)length : 0;
    }
    connection_set_waiting(connection, false);
    if (length > 0)
        return error_set(err, ERR_TOO_LARGE, "the request's body is over %zu bytes", max_bytes);
    return (int)length;
}

void http_add_header(struct http_exchange *exchange, const char *name, const char *value)
{
    assert(!strpbrk(value, "\r\n"));
    hop_add_field(&exchange->headers, name, value);
}

/* The next request can be found only past this one's body. What has arrived of it is dropped. */
static bool skip_body(struct http_exchange *exchange)
{
    AUTO_BUF struct buf dropped = {0};
    struct error err;
    if (exchange->outflow && exchange->body_started) /* the handler may read on */
        return http_parser_is_done(exchange->parser);
    return parse_input(exchange, &dropped, &err) == 0 && http_parser_is_done(exchange->parser);
}

void exchange_start_head(struct http_exchange *exchange, int status, const char *content_type,
                         struct buf *out)
{
    assert(!exchange->status);
    exchange->status = status;
    exchange->keep_alive =
        exchange->keep_alive && !exchange->connection->server->draining && skip_body(exchange);

    char date[40] = "";
    time_t now = time(NULL);
    struct tm fields;
    if (!gmtime_r(&now, &fields) || !strftime(date, sizeof(date), "%a, %d %b %Y %T GMT", &fields))
        abort();
    buf_printf(out, "HTTP/1.1 %d %s\r\nDate: %s\r\n%s", status, hop_status_phrase(status), date,
               buf_text(&exchange->headers));
    if (content_type)
        buf_printf(out, "Content-Type: %s\r\n", content_type);
    if (status == 101)
        buf_puts(out, "Connection: Upgrade\r\n");
    else if (!exchange->keep_alive)
        buf_puts(out, "Connection: close\r\n");
}

void http_respond(struct http_exchange *exchange, int status, const char *content_type,
                  const void *body, size_t length)
{
    AUTO_BUF struct buf out = {0};
    exchange_start_head(exchange, status, content_type, &out);
    if (status != 204)
        buf_printf(&out, "Content-Length: %zu\r\n", length);
    buf_puts(&out, "\r\n");
    if (length > 0 && !text_equal(http_method(exchange), "HEAD"))
        buf_append(&out, body, length);

    struct error err;
    connection_set_waiting(exchange->connection, true);
    connection_write(exchange->connection, out.data, out.length, &err);
    connection_set_waiting(exchange->connection, false);
}
