/* A tar_source of bytes in memory. */
#pragma once

#include "core/tar.h"

struct memory_source {
    const char *data;
    size_t left, piece_bytes;
};

static inline ssize_t read_memory(void *arg, struct buf *out, UNUSED struct error *err)
{
    struct memory_source *source = arg;
    size_t length = MIN(source->left, source->piece_bytes);
    buf_append(out, source->data, length);
    source->data += length;
    source->left -= length;
    return (ssize_t)length;
}
