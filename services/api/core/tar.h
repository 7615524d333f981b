/* Tar streams, by libarchive, as the entries of protos/guest_files.proto. Names pass as the bytes
 * that they are. Memory does not grow with the stream. */
#pragma once

#include "base/buf.h"
#include "guest.pb-c.h"

#include <sys/types.h>

/* Of one entry: its long names, extended headers and map of holes. */
#define TAR_HEADERS_MAX_BYTES MIB(1)

/* Appends more of the stream to *out and returns its length, or 0 at the end. It may yield. */
typedef ssize_t tar_source(void *arg, struct buf *out, struct error *err);

struct tar_reader;

struct tar_reader *tar_reader_new(tar_source *source, void *arg);
/* Accepts a pointer to NULL. */
void tar_reader_free(struct tar_reader **reader);

/* These two fail as the source did, or with ERR_INVALID. */

/* Returns 1 and an entry, which lives until the next one, or 0 after the last. A hard link has no
 * type in its mode. */
int tar_next(struct tar_reader *reader, const Guest__FileEntry **ret, struct error *err);
/* Returns how many of a file's bytes *ret points to until the next call, or 0 at their end. */
ssize_t tar_read(struct tar_reader *reader, const char **ret, struct error *err);

struct tar_writer;

/* It appends pax format to *out, which the caller may empty between calls. It never yields. */
struct tar_writer *tar_writer_new(struct buf *out);
void tar_writer_free(struct tar_writer **writer);

/* A file's `data_bytes` must follow. Fails with ERR_PROTOCOL for what a tree cannot hold. */
int tar_add(struct tar_writer *writer, const Guest__FileEntry *entry, struct error *err);
void tar_write(struct tar_writer *writer, const void *data, size_t length);
/* Pads the last entry; tar_add() and tar_end() do so too. */
void tar_pad(struct tar_writer *writer);
void tar_end(struct tar_writer *writer);
