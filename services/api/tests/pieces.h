/* A body_source that gives some bytes in pieces of one size, and readers of whole bodies. */
#pragma once

#include "e2b/envd/gunzip.h"
#include "e2b/envd/multipart.h"

struct pieces {
    const char *data;
    size_t left, piece_bytes;
};

static inline ssize_t next_piece(void *arg, struct buf *out, UNUSED struct error *err)
{
    struct pieces *pieces = arg;
    size_t length = MIN(pieces->left, pieces->piece_bytes);
    buf_append(out, pieces->data, length);
    pieces->data += length;
    pieces->left -= length;
    return (ssize_t)length;
}

static inline int read_whole(body_source *source, void *arg, struct buf *out, struct error *err)
{
    for (;;) {
        ssize_t got = source(arg, out, err);
        if (got <= 0)
            return (int)got;
    }
}

/* Appends "[name|filename]" and the bytes of each part. */
static inline int read_form(const char *type, struct pieces pieces, struct buf *out,
                            struct error *err)
{
    AUTO_MULTIPART struct multipart form;
    int r = multipart_open(&form, type, next_piece, &pieces, err);
    while (r == 0 && (r = multipart_next(&form, err)) > 0) {
        buf_printf(out, "[%s|%s]", form.name ?: "-", form.filename ?: "-");
        r = read_whole(multipart_read, &form, out, err);
    }
    return r;
}

static inline int read_gzip(struct pieces pieces, struct buf *out, struct error *err)
{
    AUTO(gunzip_free) struct gunzip *gunzip = gunzip_new(next_piece, &pieces);
    return read_whole(gunzip_read, gunzip, out, err);
}
