#include "proxy/forward.h"

#include "base/text.h"

#include <string.h>
#include <strings.h>

bool field_is_hop_by_hop(const char *name, const char *connection)
{
    static const char *const always[] = {
        "connection", "keep-alive", "proxy-connection", "transfer-encoding",
        "te",         "upgrade",    "http2-settings",
    };
    for (size_t i = 0; i < ARRAY_LEN(always); i++)
        if (strcasecmp(name, always[i]) == 0)
            return true;
    return hop_value_lists(connection, name) && strcasecmp(name, "content-length") != 0;
}

static char fold(char c)
{
    return (char)(c == '_' ? '-' : c >= 'A' && c <= 'Z' ? c | 0x20 : c);
}

bool field_is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (size_t at = 0; fold(name[at]) == fold(names[i][at]); at++)
            if (!name[at])
                return true;
    return false;
}

bool field_is_displaced(const char *name, struct added_fields added)
{
    static const char *const encodings[] = {"sec-websocket-extensions", "grpc-accept-encoding",
                                            "accept-charset"};
    for (size_t i = 0; i < added.count; i++)
        if (field_is_among(name, &added.items[i].name, 1))
            return true;
    return added.count > 0 && field_is_among(name, encodings, ARRAY_LEN(encodings));
}

bool field_tells_of_encoding(const char *name, const char *value)
{
    static const char *const names[] = {"content-encoding", "grpc-encoding",
                                        "sec-websocket-extensions"};
    return field_is_among(name, names, ARRAY_LEN(names)) && *value &&
           strcasecmp(value, "identity") != 0;
}

int forward_split_target(const struct http_head *head, struct target *ret, struct error *err)
{
    const char *target = head->target;
    if (*target == '/' || (text_equal(target, "*") && text_equal(head->method, "OPTIONS"))) {
        *ret = (struct target){.path = target};
        return 0;
    }
    if (strncasecmp(target, "http://", 7) != 0 && strncasecmp(target, "https://", 8) != 0)
        return error_set(err, ERR_INVALID, "malformed HTTP request: its target is not a path");
    const char *authority = strchr(target, '/') + 2;
    size_t length = strcspn(authority, "/?");
    *ret = (struct target){.authority = xstrndup(authority, length), .path = authority + length};
    return 0;
}

void forward_request_head(const struct http_head *head, const char *path, const char *authority,
                          struct added_fields added, struct buf *out)
{
    buf_puts(out, head->method);
    buf_puts(out, *path == '/' || *path == '*' ? " " : " /");
    buf_puts(out, path);
    buf_puts(out, head->minor_version == 1 ? " HTTP/1.1\r\n" : " HTTP/1.0\r\n");
    hop_add_field(out, "Host", authority);

    for (size_t i = 0; i < head->field_count; i++) {
        const struct http_field *field = &head->fields[i];
        if (strcasecmp(field->name, "host") != 0 && !hop_ends_field(head, field->name) &&
            !field_is_displaced(field->name, added))
            hop_add_field(out, field->name, field->value);
    }
    for (size_t i = 0; i < added.count; i++)
        if (added.items[i].value)
            hop_add_field(out, added.items[i].name, added.items[i].value);

    hop_add_framing(out, head);
    /* No other upgrade is passed on: h2c, for one, would carry requests that nobody checks. */
    if (hop_wants_websocket(head))
        buf_puts(out, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    else if (!head->keep_alive)
        hop_add_field(out, "Connection", "close");
    buf_puts(out, "\r\n");
}

void forward_content(const char *data, size_t length, bool chunked, struct buf *out)
{
    if (length == 0)
        return;
    if (chunked)
        buf_printf(out, "%zx\r\n", length);
    buf_append(out, data, length);
    if (chunked)
        buf_puts(out, "\r\n");
}
