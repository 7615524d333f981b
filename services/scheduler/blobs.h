/* Uploaded blobs, as the scheduler reads them and drops them. */
#pragma once

#include "base/buf.h"
#include "base/id.h"

/* The store's service of protos/images.proto, between blobs_start() and blobs_close(). */
extern struct rpc_channel *images_channel;

/* Also starts the chore that drops expired blobs. */
void blobs_start(void);
/* After all that uses the channel has ended. */
void blobs_close(void);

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
