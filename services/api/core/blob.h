/* Blobs: uploaded bytes, which an organization names by their SHA-256. A blob is given as
 * {sha256, size_bytes, created_at, expires_at}, which the caller owns. */
#pragma once

#include "core/audit.h"

#include <sys/types.h>

/* Appends the next bytes to *out and returns their count, or 0 at the end. */
typedef ssize_t blob_source(void *arg, struct buf *out, struct error *err);

/* Stores all that the source gives. Fails with ERR_FORBIDDEN for any but an administrator, with
 * ERR_TOO_LARGE above SPACE_BLOB_MAX_MIB, and with ERR_LIMIT when the organization's blobs are too
 * many or too large. `size_hint_bytes` lets it refuse early; it may be 0. */
int blob_store(const struct actor *actor, uint64_t size_hint_bytes, blob_source *source, void *arg,
               json_t **ret, struct error *err);

/* Blobs are for those who may build templates. To all others there are none: ERR_NOT_FOUND. Does
 * not yield. */
int blob_check_sight(const struct principal *principal, struct error *err);

/* These fail with ERR_NOT_FOUND. blob_use() starts the blob's time anew; its `ret` may be NULL. */
int blob_get(const char *org_id, const char *sha256, json_t **ret, struct error *err);
int blob_use(const char *org_id, const char *sha256, json_t **ret, struct error *err);
int blob_delete(const struct actor *actor, const char *sha256, struct error *err);

/* A key is any text of a client's that stands for a blob within its organization, for as long as
 * that is kept. blob_use_key() is as blob_use(). */
int blob_set_key(const char *org_id, const char *key, const char *sha256, struct error *err);
int blob_use_key(const char *org_id, const char *key, json_t **ret, struct error *err);
