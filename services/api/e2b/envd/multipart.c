#include "e2b/envd/multipart.h"

#include "base/text.h"

#include <string.h>

#define HEAD_MAX_BYTES KIB(32)
#define SKIPPED_MAX_BYTES MIB(1)
#define SPACE " \t"

/* Browsers escape three bytes with '%', and leave a backslash as it is. Other clients escape that
 * too, and some a quote, with a backslash. */
static const char *take_quoted(const char *text, struct buf *out)
{
    while (*text && *text != '"') {
        const char *escapes[] = {"%22", "%0A", "%0D"}, *rest = NULL;
        for (size_t i = 0; i < ARRAY_LEN(escapes) && !rest; i++)
            if ((rest = text_after(text, escapes[i])))
                buf_append(out, &"\"\n\r"[i], 1);
        if (rest) {
            text = rest;
            continue;
        }
        text += text[0] == '\\' && (text[1] == '\\' || (text[1] == '"' && strchr(text + 2, '"')));
        buf_append(out, text++, 1);
    }
    return text;
}

/* Of a header's value. NULL if it has none such; else the caller frees it. */
static char *find_parameter(const char *text, const char *wanted)
{
    while ((text = strchr(text, ';'))) {
        const char *name = text + 1 + strspn(text + 1, SPACE);
        size_t length = strcspn(name, "=;" SPACE);
        text = name + length + strspn(name + length, SPACE);
        if (*text != '=')
            continue;
        text += 1 + strspn(text + 1, SPACE);
        AUTO_BUF struct buf value = {0};
        if (*text == '"')
            text = take_quoted(text + 1, &value);
        else
            buf_append(&value, text, strcspn(text, ";" SPACE));
        if (length == strlen(wanted) && strncasecmp(name, wanted, length) == 0)
            return buf_take(&value);
    }
    return NULL;
}

int multipart_open(struct multipart *form, const char *content_type, body_source *source, void *arg,
                   struct error *err)
{
    *form = (struct multipart){.source = source, .arg = arg};
    AUTO_FREE char *boundary = find_parameter(content_type, "boundary");
    if (!boundary || !*boundary ||
        !text_format(form->delimiter, sizeof(form->delimiter), "\r\n--%s", boundary))
        return error_set(err, ERR_INVALID, "Content-Type must have a boundary of 1 to %d bytes",
                         MULTIPART_BOUNDARY_MAX);
    /* So that the first delimiter looks like the others. */
    buf_puts(&form->in, "\r\n");
    return 0;
}

void multipart_free(struct multipart *form)
{
    free(take(&form->name));
    free(take(&form->filename));
    buf_free(&form->in);
}

static ssize_t read_more(struct multipart *form, struct error *err)
{
    if (form->used > 0)
        buf_consume(&form->in, form->used);
    form->used = 0;
    return form->source(form->arg, &form->in, err);
}

static int need_more(struct multipart *form, struct error *err)
{
    ssize_t got = read_more(form, err);
    if (got == 0)
        return error_set(err, ERR_INVALID, "the form ends before its last boundary");
    return (int)MIN(got, 0);
}

ssize_t multipart_read(void *arg, struct buf *out, struct error *err)
{
    struct multipart *form = arg;
    size_t delimiter_bytes = strlen(form->delimiter);
    while (!form->is_at_delimiter) {
        const char *data = form->in.data + form->used;
        size_t left = form->in.length - form->used;
        const char *found = memmem(data, left, form->delimiter, delimiter_bytes);
        size_t length = found ? (size_t)(found - data) : left - MIN(left, delimiter_bytes - 1);
        form->used += length + (found ? delimiter_bytes : 0);
        form->is_at_delimiter = found != NULL;
        if (length > 0) {
            buf_append(out, data, length);
            return (ssize_t)length;
        }
        if (!found && need_more(form, err) < 0)
            return error_failure(err->code);
    }
    return 0;
}

static int count_skipped(struct multipart *form, size_t length, struct error *err)
{
    form->skipped_bytes += length;
    if (form->skipped_bytes > SKIPPED_MAX_BYTES)
        return error_set(err, ERR_INVALID, "the form has over %zu MiB that are no file's",
                         SKIPPED_MAX_BYTES >> 20);
    return 0;
}

static int skip_part(struct multipart *form, struct error *err)
{
    AUTO_BUF struct buf piece = {0};
    for (;; buf_clear(&piece)) {
        ssize_t got = multipart_read(form, &piece, err);
        if (got <= 0)
            return (int)got;
        if (count_skipped(form, (size_t)got, err) < 0)
            return ERR_INVALID;
    }
}

static int skip_rest(struct multipart *form, struct error *err)
{
    for (;;) {
        if (count_skipped(form, form->in.length - form->used, err) < 0)
            return ERR_INVALID;
        form->used = form->in.length;
        ssize_t got = read_more(form, err);
        if (got <= 0)
            return (int)got;
    }
}

/* The head starts with the rest of the delimiter's line. */
static int parse_head(struct multipart *form, const char *data, size_t length, struct error *err)
{
    AUTO_FREE char *head = xstrndup(data, length);
    const char *first = head + strspn(head, SPACE);
    if (strlen(head) < length || (*first && !text_after(first, "\r\n")))
        return error_set(err, ERR_INVALID, "a part of the form has a malformed head");
    char *line = strcasestr(head, "\r\ncontent-disposition:");
    if (line) {
        line += strlen("\r\n");
        line[strcspn(line, "\r\n")] = '\0';
        form->name = find_parameter(line, "name");
        form->filename = find_parameter(line, "filename");
    }
    return 1;
}

int multipart_next(struct multipart *form, struct error *err)
{
    free(take(&form->name));
    free(take(&form->filename));
    if (skip_part(form, err) < 0)
        return error_failure(err->code);
    for (size_t searched = 0;;) {
        const char *data = form->in.data + form->used;
        size_t left = MIN(form->in.length - form->used, HEAD_MAX_BYTES);
        if (text_after(data, "--"))
            return skip_rest(form, err);
        const char *end = memmem(data + searched, left - searched, "\r\n\r\n", 4);
        if (end) {
            form->used += (size_t)(end - data) + 4;
            form->is_at_delimiter = false;
            return parse_head(form, data, (size_t)(end - data), err);
        }
        if (left == HEAD_MAX_BYTES)
            return error_set(err, ERR_INVALID, "a part of the form has a head of over %zu KiB",
                             HEAD_MAX_BYTES >> 10);
        searched = left - MIN(left, 3);
        if (need_more(form, err) < 0)
            return error_failure(err->code);
    }
}
