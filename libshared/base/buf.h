/* A growing byte buffer. Zeroed is empty. Once anything was appended, data is followed by a NUL
 * that length does not count. It has no limit of its own: bound what comes from outside first. */
#pragma once

#include "base/mem.h"

struct buf {
    char *data;
    size_t length;
    size_t capacity;
};

#define AUTO_BUF AUTO(buf_free)

void buf_free(struct buf *buf);
void buf_clear(struct buf *buf);
void buf_append(struct buf *buf, const void *data, size_t length);
void buf_puts(struct buf *buf, const char *text);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);

/* Returns room for `length` more bytes. buf_commit() then adds those that were written. */
char *buf_reserve(struct buf *buf, size_t length);
void buf_commit(struct buf *buf, size_t length);

/* Drops bytes from the front. */
void buf_consume(struct buf *buf, size_t length);

/* The contents as a string; never NULL. Valid until the next change. */
const char *buf_text(const struct buf *buf);
/* Hands the contents to the caller, leaving the buffer empty; never NULL. */
char *buf_take(struct buf *buf);
