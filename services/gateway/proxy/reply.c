#include "proxy/reply.h"

#include "proxy/forward.h"

#include <string.h>
#include <strings.h>

enum {
    SKIP_BODY = 1 /* from on_headers_complete */
};

static int fail(struct reply *reply, const char *problem)
{
    reply->problem = problem;
    return -1;
}

static int collect(struct reply *reply, struct buf *into, const char *at, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (at[i] == '\0' || at[i] == '\r' || at[i] == '\n')
            return fail(reply, "its head holds a control character");
    if (reply->phrase.length + reply->fields.length + length > REPLY_HEAD_MAX)
        return fail(reply, "its head or its trailers are too long");
    buf_append(into, at, length);
    return 0;
}

static int on_status(llhttp_t *llhttp, const char *at, size_t length)
{
    struct reply *reply = llhttp->data;
    return collect(reply, &reply->phrase, at, length);
}

static int on_field_text(llhttp_t *llhttp, const char *at, size_t length)
{
    struct reply *reply = llhttp->data;
    return collect(reply, &reply->fields, at, length);
}

static int on_name_complete(llhttp_t *llhttp)
{
    struct reply *reply = llhttp->data;
    struct buf *fields = &reply->fields;
    if (fields->length == reply->complete_bytes ||
        strchr(fields->data + reply->complete_bytes, ' '))
        return fail(reply, "a header's name is malformed");
    buf_append(fields, "", 1);
    return 0;
}

static int on_value_complete(llhttp_t *llhttp)
{
    struct reply *reply = llhttp->data;
    buf_append(&reply->fields, "", 1);
    reply->complete_bytes = reply->fields.length;
    return 0;
}

static const char *after(const char *text)
{
    return text + strlen(text) + 1;
}

/* The name after `name`, or the first if that is NULL. A field's value is after its name. */
static const char *next_field(const struct reply *reply, const char *name)
{
    const char *first = buf_text(&reply->fields);
    name = name ? after(after(name)) : first;
    return name < first + reply->complete_bytes ? name : NULL;
}

static void join_values(const struct reply *reply, const char *wanted, struct buf *out)
{
    for (const char *name = NULL; (name = next_field(reply, name));) {
        if (strcasecmp(name, wanted) == 0) {
            buf_puts(out, out->length > 0 ? "," : "");
            buf_puts(out, after(name));
        }
    }
}

static void write_fields(const struct reply *reply)
{
    AUTO_BUF struct buf connection = {0};
    join_values(reply, "connection", &connection);
    for (const char *name = NULL; (name = next_field(reply, name));) {
        /* The origin's idle timeout is the guest's too: the two connections end together. */
        if (!field_is_hop_by_hop(name, buf_text(&connection)) ||
            strcasecmp(name, "keep-alive") == 0)
            hop_add_field(reply->out, name, after(name));
    }
}

static void forget_head(struct reply *reply)
{
    buf_clear(&reply->phrase);
    buf_clear(&reply->fields);
    reply->complete_bytes = 0;
}

static const char *find_problem(const struct reply *reply)
{
    const llhttp_t *llhttp = &reply->llhttp;
    if (llhttp->http_major != 1 || llhttp->status_code < 100 || llhttp->status_code > 999)
        return "its status line is not HTTP/1.x";

    AUTO_BUF struct buf values = {0};
    join_values(reply, "transfer-encoding", &values);
    if ((llhttp->flags & F_TRANSFER_ENCODING) &&
        (!(llhttp->flags & F_CHUNKED) || (llhttp->flags & F_CONTENT_LENGTH) ||
         strchr(buf_text(&values), ',')))
        return "Transfer-Encoding must be \"chunked\" alone";
    if (llhttp->status_code != 101)
        return NULL;
    buf_clear(&values);
    join_values(reply, "upgrade", &values);
    if (!reply->terms.wants_websocket || strcasecmp(buf_text(&values), "websocket") != 0)
        return "it switches to a protocol that was not asked for";
    return NULL;
}

static bool is_encoded(const struct reply *reply)
{
    for (const char *name = NULL; (name = next_field(reply, name));)
        if (field_tells_of_encoding(name, after(name)))
            return true;
    return false;
}

/* No secret has a NUL, so none reaches from one field into the next. */
static void mask_head(struct reply *reply)
{
    if (!reply->terms.mask)
        return;
    mask_whole(reply->terms.mask, reply->phrase.data, reply->phrase.length);
    mask_whole(reply->terms.mask, reply->fields.data, reply->fields.length);
}

static int on_headers_complete(llhttp_t *llhttp)
{
    struct reply *reply = llhttp->data;
    const char *problem = find_problem(reply);
    if (problem)
        return fail(reply, problem);

    int status = llhttp->status_code;
    bool has_body = !reply->terms.is_head && status >= 200 && status != 204 && status != 304;
    reply->is_encoded = reply->terms.mask && (has_body || status == 101) && is_encoded(reply);
    if (reply->is_encoded)
        return fail(reply, "it is compressed");
    mask_head(reply);
    reply->switched = status == 101;
    reply->started = status >= 200 || reply->switched;
    if (!has_body)
        llhttp->flags |= F_SKIPBODY;
    reply->chunked = has_body && (llhttp->flags & F_CHUNKED) && !reply->terms.is_old;
    reply->ends_at_close = !(llhttp->flags & (F_CHUNKED | F_CONTENT_LENGTH));
    reply->keep_alive = reply->terms.keep_alive && llhttp_should_keep_alive(llhttp);

    if (reply->started || !reply->terms.is_old) {
        buf_printf(reply->out, "HTTP/1.1 %d %s\r\n", status, buf_text(&reply->phrase));
        write_fields(reply);
        if (reply->chunked)
            hop_add_field(reply->out, "Transfer-Encoding", "chunked");
        if (reply->switched)
            buf_puts(reply->out, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
        else if (reply->started)
            hop_add_field(reply->out, "Connection", reply->keep_alive ? "keep-alive" : "close");
        buf_puts(reply->out, "\r\n");
    }
    forget_head(reply);
    return has_body ? 0 : SKIP_BODY;
}

static int on_body(llhttp_t *llhttp, const char *at, size_t length)
{
    struct reply *reply = llhttp->data;
    if (!reply->terms.mask) {
        forward_content(at, length, reply->chunked, reply->out);
    } else if (!reply->chunked) {
        mask_feed(reply->terms.mask, at, length, reply->out);
    } else {
        AUTO_BUF struct buf masked = {0};
        mask_feed(reply->terms.mask, at, length, &masked);
        forward_content(masked.data, masked.length, true, reply->out);
    }
    return 0;
}

static void end_body(struct reply *reply, struct buf *out)
{
    AUTO_BUF struct buf rest = {0};
    if (reply->terms.mask)
        mask_flush(reply->terms.mask, &rest);
    forward_content(rest.data, rest.length, reply->chunked, out);
}

static int on_message_complete(llhttp_t *llhttp)
{
    struct reply *reply = llhttp->data;
    end_body(reply, reply->out);
    if (reply->chunked) {
        mask_head(reply);
        buf_puts(reply->out, "0\r\n");
        for (const char *name = NULL; (name = next_field(reply, name));)
            if (!field_is_hop_by_hop(name, "") && strcasecmp(name, "content-length") != 0)
                hop_add_field(reply->out, name, after(name));
        buf_puts(reply->out, "\r\n");
    }
    reply->done = reply->started;
    return HPE_PAUSED;
}

static const llhttp_settings_t callbacks = {
    .on_status = on_status,
    .on_header_field = on_field_text,
    .on_header_field_complete = on_name_complete,
    .on_header_value = on_field_text,
    .on_header_value_complete = on_value_complete,
    .on_headers_complete = on_headers_complete,
    .on_body = on_body,
    .on_message_complete = on_message_complete,
};

static void expect_head(struct reply *reply)
{
    llhttp_init(&reply->llhttp, HTTP_RESPONSE, &callbacks);
    reply->llhttp.data = reply;
}

void reply_init(struct reply *reply, struct reply_terms terms)
{
    *reply = (struct reply){.terms = terms};
    expect_head(reply);
}

void reply_free(struct reply *reply)
{
    buf_free(&reply->phrase);
    buf_free(&reply->fields);
}

ssize_t reply_feed(struct reply *reply, const char *data, size_t length, struct buf *out,
                   struct error *err)
{
    size_t used = 0;
    reply->out = out;
    while (used < length && !reply->done) {
        llhttp_errno_t result = llhttp_execute(&reply->llhttp, data + used, length - used);
        if (result == HPE_OK)
            return (ssize_t)length;
        if (result != HPE_PAUSED)
            return error_set(err, ERR_PROTOCOL, "the origin's reply is malformed: %s",
                             reply->problem ?: llhttp_get_error_reason(&reply->llhttp));
        used = (size_t)(llhttp_get_error_pos(&reply->llhttp) - data);
        if (!reply->done)
            expect_head(reply);
    }
    return (ssize_t)used;
}

void reply_end(struct reply *reply, struct buf *out)
{
    if (!reply->started || reply->done || !reply->ends_at_close)
        return;
    end_body(reply, out);
    reply->done = true;
}
