#include "http/hop.h"

#include "base/text.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

bool hop_lists(const struct http_head *head, const char *name, const char *item)
{
    for (const struct http_field *f = head->fields; f < head->fields + head->field_count; f++) {
        const char *next = strcasecmp(f->name, name) == 0 ? f->value : "";
        for (size_t length; *(next += strspn(next, ", \t")); next += length) {
            length = strcspn(next, ", \t");
            if (length == strlen(item) && strncasecmp(next, item, length) == 0)
                return true;
        }
    }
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

void hop_add_field(struct buf *out, const char *name, const char *value)
{
    buf_printf(out, "%s: %s\r\n", name, value);
}

void hop_add_framing(struct buf *out, const struct http_head *head)
{
    if (head->chunked)
        hop_add_field(out, "Transfer-Encoding", "chunked");
    else if (http_head_get(head, "content-length"))
        buf_printf(out, "Content-Length: %" PRIu64 "\r\n", head->content_length);
}
