/* The work file, which holds an image's bytes, and the limits that its unpacking is held to. */
#pragma once

#include "image/order.h"

#define WORK_PIECE_BYTES MIB(1)

struct work {
    int fd;
    uint64_t size_bytes;
    const struct order *order;
    uint64_t unpacked_bytes, written_bytes;

    struct progress progress;
    /* Optional. Told often that `progress` has changed. */
    void (*on_progress)(const struct work *work);
};

/* Fails if the span reaches beyond the file. */
int work_read(const struct work *work, struct span span, void *out, struct error *err);
/* Fills *out with a span of at most OCI_DOCUMENT_MAX_BYTES. */
int work_read_document(const struct work *work, struct span span, struct buf *out,
                       struct error *err);
int work_hash(struct work *work, struct span span, char ret[DIGEST_SIZE], struct error *err);

/* Writes to this file or the disk, where there was nothing before, within the order's room. Long
 * runs of zeros stay holes. */
int work_write(struct work *work, int fd, uint64_t offset, const void *data, size_t length,
               struct error *err);
/* Adds zeros to the end, for work_write() to fill. */
int work_extend(struct work *work, uint64_t size_bytes, struct span *ret, struct error *err);

/* Counts bytes against the order's max_bytes, or fails with ERR_TOO_LARGE. */
int work_charge(struct work *work, uint64_t size_bytes, struct error *err);

/* Gives the span's bytes without their compression, if they have any: gzip, zstd, xz or bzip2.
 * Charges for them. */
int work_decompress(struct work *work, struct span span, struct span *ret, struct error *err);

void work_advance(struct work *work, uint64_t done_bytes);

/* libarchive, reading a span. Give it its formats and filters, then call reader_open(). */
struct reader {
    struct archive *archive;
    const struct work *work;
    struct span rest;
    char *piece;
};

#define AUTO_READER AUTO(reader_free)

struct reader reader_new(const struct work *work, struct span span);
bool reader_open(struct reader *reader);
const char *reader_problem(const struct reader *reader);
void reader_free(struct reader *reader);
