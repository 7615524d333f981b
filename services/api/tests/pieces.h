/* Readers of whole bodies, from bytes that come in pieces of one size. */
#pragma once

#include "e2b/envd/gunzip.h"
#include "e2b/envd/multipart.h"
#include "tar_source.h"

static inline int read_whole(body_source *source, void *arg, struct buf *out, struct error *err)
{
    for (;;) {
        ssize_t got = source(arg, out, err);
        if (got <= 0)
            return (int)got;
    }
}

/* Appends "[name|filename]" and the bytes of each part. */
static inline int read_form(const char *type, struct memory_source pieces, struct buf *out,
                            struct error *err)
{
    AUTO_MULTIPART struct multipart form;
    int r = multipart_open(&form, type, read_memory, &pieces, err);
    while (r == 0 && (r = multipart_next(&form, err)) > 0) {
        buf_printf(out, "[%s|%s]", form.name ?: "-", form.filename ?: "-");
        r = read_whole(multipart_read, &form, out, err);
    }
    return r;
}

static inline int read_gzip(struct memory_source pieces, struct buf *out, struct error *err)
{
    AUTO(gunzip_free) struct gunzip *gunzip = gunzip_new(read_memory, &pieces);
    return read_whole(gunzip_read, gunzip, out, err);
}
