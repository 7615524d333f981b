/* An object store: a directory, or an S3 bucket. A write is whole and durable when it returns, and
 * every later read and listing, from any node, shows it.
 *
 * Calls block, and any thread may make them. Keys are made of [a-z0-9./-]. A store in trouble gives
 * ERR_UNAVAILABLE, or ERR_CAPACITY if it is full, with the reason "object_store". */
#pragma once

#include "task.h"

#include "base/buf.h"

struct objects;

/* Takes the descriptor. OBJECTS_BULK writes are refused with less than the reserve free. */
struct objects *objects_open_directory(int dir_fd, uint64_t reserve_bytes);

struct s3_config {
    const char *endpoint, *bucket, *region, *prefix, *access_key_id, *secret_access_key, *ca_file;
    bool path_style;
    long timeout_s;
    const char *key_url, *key_token_file; /* see aws/source.h; used if there is no access key */
};

/* Sends nothing. An error names the setting that is wrong. Call it before there are threads. */
int objects_open_s3(const struct s3_config *config, struct objects **ret, struct error *err);

/* Accepts NULL. */
void objects_close(struct objects *objects);
/* Closes idle connections, and removes what writes that were cut off an hour or more ago have left.
 * Never call it as root: the store's user owns the directory, and its symlinks are followed. */
void objects_sweep(struct objects *objects);

enum objects_use {
    OBJECTS_BULK,
    OBJECTS_NOTE /* small, and perhaps needed to free space */
};

int objects_put(struct objects *objects, struct task *task, const char *key, const struct buf *data,
                enum objects_use use, struct error *err);
/* Fills *out, which must be empty. Fails with ERR_NOT_FOUND, or ERR_TOO_LARGE above max_bytes. */
int objects_get(struct objects *objects, struct task *task, const char *key, size_t max_bytes,
                struct buf *out, struct error *err);
/* Returns 1 or 0. An empty object does not count: it is what a write that was cut off may leave. */
int objects_has(struct objects *objects, struct task *task, const char *key, struct error *err);
/* A missing one is fine. Gives up within OBJECTS_DELETE_MAX_S. */
int objects_delete(struct objects *objects, struct task *task, const char *key, struct error *err);

#define OBJECTS_DELETE_MAX_S 100

struct listing {
    struct listed {
        char *key;
        int64_t age_s; /* by the store's clock */
    } * items;
    size_t count;
};

/* Adds to *out the keys that start with the prefix, which has a '/'. They come in no order. */
int objects_list(struct objects *objects, struct task *task, const char *prefix,
                 struct listing *out, struct error *err);
void listing_add(struct listing *listing, const char *key, int64_t age_s);
void listing_free(struct listing *listing);

struct objects_totals {
    uint64_t uploaded_bytes, downloaded_bytes, successes, failures;
};

/* What has been counted since the last call. */
struct objects_totals objects_take_totals(struct objects *objects);
