#include "e2b/envd/gunzip.h"

#include <zlib.h>

#define PIECE_BYTES KIB(64)
#define GZIP_ONLY 16 /* added to zlib's window size */

struct gunzip {
    body_source *source;
    void *arg;
    z_stream stream;
    struct buf in;
    bool is_between; /* a member has ended, and no other has begun */
};

struct gunzip *gunzip_new(body_source *source, void *arg)
{
    struct gunzip *gunzip = xcalloc(1, sizeof(*gunzip));
    gunzip->source = source;
    gunzip->arg = arg;
    if (inflateInit2(&gunzip->stream, MAX_WBITS + GZIP_ONLY) != Z_OK)
        abort();
    return gunzip;
}

void gunzip_free(struct gunzip **pointer)
{
    AUTO_FREE struct gunzip *gunzip = take(pointer);
    if (!gunzip)
        return;
    inflateEnd(&gunzip->stream);
    buf_free(&gunzip->in);
}

ssize_t gunzip_read(void *arg, struct buf *out, struct error *err)
{
    struct gunzip *gunzip = arg;
    z_stream *stream = &gunzip->stream;
    for (;;) {
        if (gunzip->is_between && stream->avail_in > 0) {
            inflateReset(stream);
            gunzip->is_between = false;
        }
        if (!gunzip->is_between) {
            stream->next_out = (Bytef *)buf_reserve(out, PIECE_BYTES);
            stream->avail_out = PIECE_BYTES;
            int status = inflate(stream, Z_NO_FLUSH);
            size_t length = PIECE_BYTES - stream->avail_out;
            buf_commit(out, length);
            if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
                return error_set(err, ERR_INVALID, "the body is not sound gzip: %s",
                                 stream->msg ?: "it cannot be inflated");
            gunzip->is_between = status == Z_STREAM_END;
            if (length > 0)
                return (ssize_t)length;
        }
        if (stream->avail_in > 0)
            continue;

        buf_clear(&gunzip->in);
        ssize_t got = gunzip->source(gunzip->arg, &gunzip->in, err);
        if (got == 0 && !gunzip->is_between)
            return error_set(err, ERR_INVALID, "the body is not sound gzip: it ends too soon");
        if (got <= 0)
            return got;
        stream->next_in = (Bytef *)gunzip->in.data;
        stream->avail_in = (uInt)got;
    }
}
