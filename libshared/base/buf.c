#include "base/buf.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void buf_free(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){0};
}

void buf_clear(struct buf *buf)
{
    buf_consume(buf, buf->length);
}

char *buf_reserve(struct buf *buf, size_t length)
{
    assert(length < SIZE_MAX / 4);
    size_t needed = buf->length + length + 1;
    if (needed > buf->capacity) {
        buf->capacity = MAX(needed, MAX(2 * buf->capacity, 64));
        buf->data = xreallocarray(buf->data, buf->capacity, 1);
        buf->data[buf->length] = '\0';
    }
    return buf->data + buf->length;
}

void buf_commit(struct buf *buf, size_t length)
{
    assert(length < buf->capacity - buf->length);
    buf->length += length;
    buf->data[buf->length] = '\0';
}

void buf_append(struct buf *buf, const void *data, size_t length)
{
    char *room = buf_reserve(buf, length);
    if (length > 0)
        memcpy(room, data, length);
    buf_commit(buf, length);
}

void buf_puts(struct buf *buf, const char *text)
{
    buf_append(buf, text, strlen(text));
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    assert(length >= 0);

    va_start(args, format);
    vsnprintf(buf_reserve(buf, length), (size_t)length + 1, format, args);
    va_end(args);
    buf_commit(buf, length);
}

void buf_consume(struct buf *buf, size_t length)
{
    assert(length <= buf->length);
    if (length == 0)
        return;
    buf->length -= length;
    memmove(buf->data, buf->data + length, buf->length + 1);
}

const char *buf_text(const struct buf *buf)
{
    return buf->data ?: "";
}

char *buf_take(struct buf *buf)
{
    char *data = buf->data ?: xstrdup("");
    *buf = (struct buf){0};
    return data;
}
