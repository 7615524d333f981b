#include "unpack/work.h"

#include "crypto/sha256.h"

#include <archive.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* Small, since a tar's headers are read and its files skipped. */
#define READER_PIECE_BYTES KIB(32)

int work_read(const struct work *work, struct span span, void *out, struct error *err)
{
    for (uint64_t done = 0; done < span.size_bytes;) {
        ssize_t got = pread(work->fd, (char *)out + done, span.size_bytes - done,
                            (off_t)(span.offset + done));
        if (got <= 0)
            return error_errno(err, got < 0 ? errno : EIO, "read the image");
        done += (uint64_t)got;
    }
    return 0;
}

int work_read_document(const struct work *work, struct span span, struct buf *out,
                       struct error *err)
{
    if (span.size_bytes > OCI_DOCUMENT_MAX_BYTES)
        return error_set(err, ERR_INVALID, "a document of the image is over %zu MiB",
                         OCI_DOCUMENT_MAX_BYTES >> 20);
    if (work_read(work, span, buf_reserve(out, span.size_bytes), err) < 0)
        return err->code;
    buf_commit(out, span.size_bytes);
    return 0;
}

int work_hash(struct work *work, struct span span, char ret[DIGEST_SIZE], struct error *err)
{
    AUTO_FREE char *piece = xmalloc(MIN(span.size_bytes + 1, WORK_PIECE_BYTES));
    struct sha256 *hash = sha256_new();
    int result = 0;
    for (uint64_t done = 0; done < span.size_bytes && result == 0; done += WORK_PIECE_BYTES) {
        struct span next = {span.offset + done, MIN(span.size_bytes - done, WORK_PIECE_BYTES)};
        result = work_read(work, next, piece, err);
        if (result == 0)
            sha256_update(hash, piece, next.size_bytes);
    }
    sha256_finish(hash, ret);
    sha256_free(hash);
    return result;
}

/* Short runs of zeros are written, since each hole costs every later reflink an extent. */
int work_write(struct work *work, int fd, uint64_t offset, const void *data, size_t length,
               struct error *err)
{
    const char *bytes = data;
    if (length >= WORK_PIECE_BYTES && !bytes[0] && memcmp(bytes, bytes + 1, length - 1) == 0)
        return 0;
    work->written_bytes += length;
    if (work->written_bytes > work->order->room_bytes)
        return error_reason(err, ERR_CAPACITY, "disk_full",
                            "the node's disk is full: unpacking needs over the %" PRIu64
                            " MiB that it can spare",
                            work->order->room_bytes >> 20);
    for (size_t done = 0; done < length;) {
        ssize_t put = pwrite(fd, bytes + done, length - done, (off_t)(offset + done));
        if (put < 0)
            return error_errno(err, errno, "write to the pool");
        done += (size_t)put;
    }
    return 0;
}

int work_extend(struct work *work, uint64_t size_bytes, struct span *ret, struct error *err)
{
    if (ftruncate(work->fd, (off_t)(work->size_bytes + size_bytes)) < 0)
        return error_errno(err, errno, "write to the pool");
    *ret = (struct span){work->size_bytes, size_bytes};
    work->size_bytes += size_bytes;
    return 0;
}

int work_charge(struct work *work, uint64_t size_bytes, struct error *err)
{
    if (size_bytes > work->order->max_bytes - work->unpacked_bytes)
        return error_set(err, ERR_TOO_LARGE,
                         "the image holds over %" PRIu64 " MiB (SPACE_IMAGE_MAX_MIB)",
                         work->order->max_bytes >> 20);
    work->unpacked_bytes += size_bytes;
    return 0;
}

void work_advance(struct work *work, uint64_t done_bytes)
{
    work->progress.done_bytes = done_bytes;
    if (work->on_progress)
        work->on_progress(work);
}

int work_decompress(struct work *work, struct span span, struct span *ret, struct error *err)
{
    AUTO_READER struct reader reader = reader_new(work, span);
    archive_read_support_filter_gzip(reader.archive);
    archive_read_support_filter_zstd(reader.archive);
    archive_read_support_filter_xz(reader.archive);
    archive_read_support_filter_bzip2(reader.archive);
    archive_read_support_format_raw(reader.archive);
    archive_read_support_format_empty(reader.archive);
    struct archive_entry *entry;
    int status =
        reader_open(&reader) ? archive_read_next_header(reader.archive, &entry) : ARCHIVE_FATAL;
    if (status < 0)
        return error_set(err, ERR_INVALID, "cannot decompress it: %s", reader_problem(&reader));
    if (archive_filter_count(reader.archive) == 1) {
        *ret = span;
        return work_charge(work, span.size_bytes, err);
    }

    AUTO_FREE char *piece = xmalloc(WORK_PIECE_BYTES);
    uint64_t size_bytes = 0;
    work->progress.total_bytes = span.size_bytes;
    while (status != ARCHIVE_EOF) {
        la_ssize_t got = archive_read_data(reader.archive, piece, WORK_PIECE_BYTES);
        if (got < 0)
            return error_set(err, ERR_INVALID, "cannot decompress it: %s", reader_problem(&reader));
        if (got == 0)
            break;
        if (work_charge(work, (uint64_t)got, err) < 0 ||
            work_write(work, work->fd, work->size_bytes + size_bytes, piece, (size_t)got, err) < 0)
            return err->code;
        size_bytes += (uint64_t)got;
        work_advance(work, span.size_bytes - reader.rest.size_bytes);
    }
    return work_extend(work, size_bytes, ret, err);
}

static la_int64_t on_skip(UNUSED struct archive *archive, void *arg, la_int64_t wanted)
{
    struct reader *reader = arg;
    uint64_t length = MIN((uint64_t)wanted, reader->rest.size_bytes);
    reader->rest.offset += length;
    reader->rest.size_bytes -= length;
    return (la_int64_t)length;
}

static la_ssize_t on_read(struct archive *archive, void *arg, const void **ret)
{
    struct reader *reader = arg;
    struct span next = {reader->rest.offset, MIN(reader->rest.size_bytes, READER_PIECE_BYTES)};
    struct error err;
    if (work_read(reader->work, next, reader->piece, &err) < 0) {
        archive_set_error(archive, EIO, "%s", err.message);
        return ARCHIVE_FATAL;
    }
    *ret = reader->piece;
    return on_skip(archive, reader, (la_int64_t)next.size_bytes);
}

struct reader reader_new(const struct work *work, struct span span)
{
    struct reader reader = {archive_read_new(), work, span, xmalloc(READER_PIECE_BYTES)};
    if (!reader.archive)
        abort();
    return reader;
}

bool reader_open(struct reader *reader)
{
    return archive_read_open2(reader->archive, reader, NULL, on_read, on_skip, NULL) == ARCHIVE_OK;
}

const char *reader_problem(const struct reader *reader)
{
    return archive_error_string(reader->archive) ?: "it is damaged";
}

void reader_free(struct reader *reader)
{
    archive_read_free(reader->archive);
    free(reader->piece);
}
