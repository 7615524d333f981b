/* Uploaded blobs, as the scheduler reads them and drops them. */
#pragma once

#include "base/buf.h"
#include "base/id.h"

/* Starts the chore that drops expired blobs. */
void blobs_start(void);

/* Plain data. */
struct blob {
    char id[UUID_SIZE];
    char sha256[DIGEST_SIZE];
    uint64_t size_bytes;
};

/* Finds an organization's blob, and starts its time anew. Fails with ERR_NOT_FOUND, and a message
 * for the user. Yields. */
int blobs_find(const char *org_id, const char *sha256, struct blob *ret, struct error *err);

/* Appends the part with this index, counted from 0, and returns its length: at most 2 MiB, and 0
 * past the end. Yields. */
int blobs_read(const struct blob *blob, uint32_t index, struct buf *out, struct error *err);
