/* The input is a request or a reply, whichever it parses as. */
#include "base/text.h"
#include "dialect/proxy_head.h"

#include <assert.h>
#include <string.h>

static void check_request(const struct http_head *head, const struct proxy_terms *terms)
{
    AUTO_BUF struct buf out = {0};
    proxy_write_request(head, terms, &out);
    assert(!proxy_holds_token(out.data));
    free(proxy_offered_token(http_head_get(head, "sec-websocket-protocol") ?: ""));

    struct http_parser *parser = http_parser_new();
    struct error err;
    ssize_t length = http_parse_head(parser, out.data, out.length, &err);
    assert(length == (ssize_t)out.length || length == ERR_TOO_LARGE);
    if (length > 0) {
        const struct http_head *sent = http_parser_head(parser);
        assert(sent->chunked == head->chunked && sent->content_length == head->content_length);
        const char *cookies = http_head_get(sent, "cookie") ?: "";
        assert(!proxy_next_cookie(&cookies));
    }
    http_parser_free(parser);
}

static void check_reply(const struct http_head *head, const struct proxy_terms *terms)
{
    assert(head->status >= 100 && head->status <= 999);
    for (size_t i = 0; i < head->field_count; i++) {
        AUTO_FREE char *value = proxy_reply_value(head, &head->fields[i], terms);
        assert(!value || !strpbrk(value, "\r\n"));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct proxy_terms terms = {
        "/", "http", "h", "/p", "", size % 2 ? "l:1" : NULL, .is_cdp = size % 4 == 1};
    struct http_parser *request = http_parser_new(), *reply = http_parser_new_response("GET");
    struct error err;
    if (http_parse_head(request, (const char *)data, size, &err) > 0)
        check_request(http_parser_head(request), &terms);
    if (http_parse_head(reply, (const char *)data, size, &err) > 0)
        check_reply(http_parser_head(reply), &terms);
    http_parser_free(request);
    http_parser_free(reply);

    AUTO_BUF struct buf body = {0}, rewritten = {0};
    buf_append(&body, data, size);
    terms.host_header = "l:1";
    proxy_rewrite_cdp(&body, &terms, &rewritten);
    assert(rewritten.length == size); /* "l:1" is as long as "h/p" */
    return 0;
}
