/* The frames of Connect's streams: a byte of flags, a length of four, then JSON. Nothing yields. */
#pragma once

#include "json/json.h"

#include <sys/types.h>

#define ENVELOPE_HEAD_BYTES 5

enum envelope_kind {
    ENVELOPE_MESSAGE = 0,
    ENVELOPE_END = 2,
};

/* A frame's JSON is what is appended between these two. */
size_t envelope_begin(struct buf *out, enum envelope_kind kind);
void envelope_end(struct buf *out, size_t begun);

/* Takes a client's message from the start of some bytes; the caller owns *ret, an object. Returns
 * its size, or 0 if it is not yet whole. Fails with ERR_INVALID or ERR_TOO_LARGE. */
ssize_t envelope_parse(const char *data, size_t length, size_t max_bytes, json_t **ret,
                       struct error *err);
