#include "http/hop.h"

#include "base/text.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

bool hop_value_lists(const char *value, const char *item)
{
    for (size_t length; *(value += strspn(value, ", \t")); value += length) {
        length = strcspn(value, ", \t");
        if (length == strlen(item) && strncasecmp(value, item, length) == 0)
            return true;
    }
    return false;
}

bool hop_lists(const struct http_head *head, const char *name, const char *item)
{
    for (const struct http_field *f = head->fields; f < head->fields + head->field_count; f++)
        if (strcasecmp(f->name, name) == 0 && hop_value_lists(f->value, item))
            return true;
    return false;
}

bool hop_ends_field(const struct http_head *head, const char *name)
{
    /* Some servers read '_' in a name as '-'. */
    static const char *const always[] = {
        "connection",
        "content-length",
        "content_length",
        "http2-settings",
        "keep-alive",
        "proxy-connection",
        "te",
        "trailer",
        "upgrade",
        "transfer-encoding",
        "transfer_encoding",
    };
    for (size_t i = 0; i < ARRAY_LEN(always); i++)
        if (strcasecmp(name, always[i]) == 0)
            return true;
    return hop_lists(head, "connection", name);
}

bool hop_wants_websocket(const struct http_head *head)
{
    return hop_lists(head, "upgrade", "websocket") && hop_lists(head, "connection", "upgrade") &&
           text_equal(head->method, "GET") && head->minor_version == 1 && !head->chunked &&
           head->content_length == 0;
}

const char *hop_status_phrase(int status)
{
    static const struct {
        int status;
        const char *phrase;
    } phrases[] = {
        {101, "Switching Protocols"},
        {200, "OK"},
        {201, "Created"},
        {202, "Accepted"},
        {204, "No Content"},
        {206, "Partial Content"},
        {301, "Moved Permanently"},
        {302, "Found"},
        {303, "See Other"},
        {304, "Not Modified"},
        {307, "Temporary Redirect"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {409, "Conflict"},
        {412, "Precondition Failed"},
        {413, "Content Too Large"},
        {415, "Unsupported Media Type"},
        {416, "Range Not Satisfiable"},
        {422, "Unprocessable Content"},
        {426, "Upgrade Required"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
    };
    for (size_t i = 0; i < ARRAY_LEN(phrases); i++)
        if (phrases[i].status == status)
            return phrases[i].phrase;
    return "";
}

void hop_add_field(struct buf *out, const char *name, const char *value)
{
    buf_puts(out, name);
    buf_puts(out, ": ");
    buf_puts(out, value);
    buf_puts(out, "\r\n");
}

void hop_add_framing(struct buf *out, const struct http_head *head)
{
    if (head->chunked)
        hop_add_field(out, "Transfer-Encoding", "chunked");
    else if (http_head_get(head, "content-length"))
        buf_printf(out, "Content-Length: %" PRIu64 "\r\n", head->content_length);
}
