/* The handler's coroutine carries the reply. A second one carries what the client sends, so that a
 * server may answer before it has read it all. */
#include "dialect/proxy.h"

#include "base/text.h"
#include "dialect/fault.h"
#include "http/hop.h"
#include "http/outflow.h"
#include "loop/loop.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#define INTERIM_REPLIES_MAX 8
#define CDP_LIST_MAX MIB(1)
#define FAREWELL_MS 5000
#define KEEPALIVE_S 60

struct proxy {
    struct http_exchange *exchange;
    struct tunnel *tunnel;
    const struct proxy_terms *terms;
    struct coro *handler, *sender;
    struct error client_failure; /* with a code, why the sender canceled the handler */
    struct buf early;            /* after an upgrade: what the client has sent already */

    struct http_parser *parser;
    struct buf input; /* from the server, not yet parsed */
};

static void proxy_free(struct proxy *proxy)
{
    coro_stop(proxy->sender);
    http_parser_free(proxy->parser);
    buf_free(&proxy->early);
    buf_free(&proxy->input);
}

static int send_content(struct proxy *proxy, struct buf *piece, struct error *err)
{
    if (!http_request_head(proxy->exchange)->chunked)
        return tunnel_write(proxy->tunnel, piece->data, piece->length, err);
    AUTO_BUF struct buf chunk = {0};
    buf_printf(&chunk, "%zx\r\n", piece->length);
    buf_append(&chunk, buf_text(piece), piece->length);
    buf_puts(&chunk, "\r\n");
    return tunnel_write(proxy->tunnel, chunk.data, chunk.length, err);
}

/* If the server stops reading, its reply says why. */
static void send_body(void *arg)
{
    struct proxy *proxy = arg;
    AUTO_BUF struct buf piece = {0};
    struct error err;
    ssize_t length;
    do {
        buf_clear(&piece);
        length = http_read(proxy->exchange, &piece, &err);
    } while (length >= 0 && send_content(proxy, &piece, &err) == 0 && length > 0);
    if (length < 0 && !coro_is_canceled()) {
        proxy->client_failure = err;
        coro_cancel(proxy->handler);
    }
}

static int bad_reply(struct error *err, const char *why)
{
    return error_reason(err, ERR_PROTOCOL, REASON_BAD_REPLY, "the server in the sandbox: %s", why);
}

static int read_any_head(struct proxy *proxy, struct error *err)
{
    http_parser_free(proxy->parser);
    proxy->parser = http_parser_new_response(http_method(proxy->exchange));
    struct buf *input = &proxy->input;
    ssize_t length;
    while ((length = http_parse_head(proxy->parser, input->data, input->length, err)) == 0) {
        ssize_t count = tunnel_read(proxy->tunnel, input, err);
        if (count == ERR_CANCELED)
            return ERR_CANCELED;
        if (count <= 0)
            return bad_reply(err, "the connection ended before its reply");
    }
    if (length < 0)
        return bad_reply(err, err->message);
    buf_consume(input, (size_t)length);
    return 0;
}

static int read_final_head(struct proxy *proxy, struct error *err)
{
    for (int i = 0; i <= INTERIM_REPLIES_MAX; i++) {
        int r = read_any_head(proxy, err);
        if (r < 0)
            return r;
        int status = http_parser_head(proxy->parser)->status;
        if (status >= 200 || status == 101)
            return 0;
    }
    return bad_reply(err, "too many interim replies");
}

static void add_fields(const struct proxy *proxy)
{
    const struct http_head *reply = http_parser_head(proxy->parser);
    for (size_t i = 0; i < reply->field_count; i++) {
        AUTO_FREE char *value = proxy_reply_value(reply, &reply->fields[i], proxy->terms);
        if (value)
            http_add_header(proxy->exchange, reply->fields[i].name, value);
    }
    if (proxy->terms->is_private && !hop_lists(reply, "cache-control", "private"))
        http_add_header(proxy->exchange, "Cache-Control", "private");
}

/* Appends the content that has arrived. Returns 1 at the body's end. */
static int parse_content(struct proxy *proxy, struct buf *out, struct error *err)
{
    if (http_parse_body(proxy->parser, proxy->input.data, proxy->input.length, out, err) < 0)
        return bad_reply(err, err->message);
    buf_clear(&proxy->input);
    return http_parser_is_done(proxy->parser);
}

/* The same for what arrives next. */
static int read_content(struct proxy *proxy, struct buf *out, struct error *err)
{
    ssize_t count = tunnel_read(proxy->tunnel, &proxy->input, err);
    if (count > 0)
        return parse_content(proxy, out, err);
    if (count < 0)
        return (int)count;
    return http_parser_head(proxy->parser)->ends_at_close ? 1
                                                          : bad_reply(err, "its reply broke off");
}

static void stream_reply(struct proxy *proxy)
{
    const struct http_head *reply = http_parser_head(proxy->parser);
    add_fields(proxy);
    http_start(proxy->exchange, reply->status, NULL,
               http_head_get(reply, "content-length") ? (int64_t)reply->content_length
                                                      : HTTP_LENGTH_UNKNOWN);
    AUTO_BUF struct buf content = {0};
    struct error err;
    int r = parse_content(proxy, &content, &err);
    while (http_write(proxy->exchange, content.data, content.length, &err) == 0 && r == 0) {
        buf_free(&content);
        r = read_content(proxy, &content, &err);
    }
    if (r != 1)
        http_abort(proxy->exchange);
}

static int send_cdp_list(struct proxy *proxy, struct error *err)
{
    AUTO_BUF struct buf body = {0}, rewritten = {0};
    int r = parse_content(proxy, &body, err);
    while (r == 0 && body.length <= CDP_LIST_MAX)
        r = read_content(proxy, &body, err);
    if (r < 0)
        return r;
    if (body.length > CDP_LIST_MAX)
        return bad_reply(err, "its list of targets is over 1 MiB");
    proxy_rewrite_cdp(&body, proxy->terms, &rewritten);
    add_fields(proxy);
    http_start(proxy->exchange, 200, NULL, (int64_t)rewritten.length);
    http_write(proxy->exchange, rewritten.data, rewritten.length, err);
    return 0;
}

/* The buffer exists only while there is something to read. Returns 0 at the client's end. */
static ssize_t pass_from_client(struct proxy *proxy, struct error *err)
{
    AUTO_BUF struct buf data = {0};
    ssize_t count = http_upgraded_read(proxy->exchange, &data, err);
    return count <= 0 ? count : tunnel_write(proxy->tunnel, data.data, data.length, err) ?: count;
}

static void send_upgraded(void *arg)
{
    struct proxy *proxy = arg;
    struct error err;
    ssize_t r = tunnel_write(proxy->tunnel, proxy->early.data, proxy->early.length, &err) ?: 1;
    while (r > 0)
        r = pass_from_client(proxy, &err);
    if (r == 0)
        tunnel_end(proxy->tunnel, &err);
    if (coro_sleep(FAREWELL_MS) == 0)
        coro_cancel(proxy->handler);
}

/* A browser fails a handshake that picks none of its subprotocols, though it offered just a token.
 */
static void echo_token_protocol(const struct proxy *proxy)
{
    const char *offer = http_header(proxy->exchange, "sec-websocket-protocol");
    if (offer && !strchr(offer, ',') && proxy_holds_token(offer) &&
        !http_head_get(http_parser_head(proxy->parser), "sec-websocket-protocol"))
        http_add_header(proxy->exchange, "Sec-WebSocket-Protocol", offer);
}

static int upgrade(struct proxy *proxy, struct error *err)
{
    if (!hop_wants_websocket(http_request_head(proxy->exchange)) ||
        !hop_lists(http_parser_head(proxy->parser), "upgrade", "websocket"))
        return bad_reply(err, "it switches to a protocol that was not asked for");
    add_fields(proxy);
    echo_token_protocol(proxy);
    http_add_header(proxy->exchange, "Upgrade", "websocket");
    int fd = http_upgrade(proxy->exchange, &proxy->early, err);
    if (fd < 0)
        return 0;
    /* We send no pings of our own, and a client that has vanished would keep the sandbox awake. */
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_S}, sizeof(int));

    proxy->sender = coro_start(send_upgraded, proxy);
    struct buf *input = &proxy->input;
    while (http_upgraded_write(proxy->exchange, input->data, input->length, err) == 0) {
        buf_clear(input);
        if (tunnel_read(proxy->tunnel, input, err) <= 0)
            break;
    }
    return 0;
}

static int send_head(struct proxy *proxy, struct error *err)
{
    AUTO_BUF struct buf head = {0};
    proxy_write_request(http_request_head(proxy->exchange), proxy->terms, &head);
    return tunnel_write(proxy->tunnel, head.data, head.length, err);
}

int proxy_exchange(struct http_exchange *exchange, struct tunnel *tunnel,
                   const struct proxy_terms *terms, struct error *err)
{
    AUTO(proxy_free)
    struct proxy proxy = {
        .exchange = exchange, .tunnel = tunnel, .terms = terms, .handler = coro_self()};
    const struct http_head *request = http_request_head(exchange);
    http_cancel_on_close(exchange);
    /* A server that has hung up already may have said why. */
    if (send_head(&proxy, err) == 0 && (request->chunked || request->content_length > 0))
        proxy.sender = coro_start(send_body, &proxy);

    int r = read_final_head(&proxy, err);
    if (r < 0 && proxy.client_failure.code)
        return error_reason(err, ERR_INVALID,
                            proxy.client_failure.code == ERR_TIMEOUT ? REASON_STATUS(408) : "",
                            "%s", proxy.client_failure.message);
    if (r < 0 && tunnel_withdrawal(tunnel))
        return error_set(err, ERR_FORBIDDEN, "access to the port has ended");
    if (r < 0)
        return r;

    int status = http_parser_head(proxy.parser)->status;
    if (status == 101)
        return upgrade(&proxy, err);
    if (terms->is_cdp && status == 200 && text_after(terms->target, "/json") &&
        !text_after(terms->target, "/json/protocol") && !text_equal(request->method, "HEAD"))
        return send_cdp_list(&proxy, err);
    stream_reply(&proxy);
    return 0;
}
