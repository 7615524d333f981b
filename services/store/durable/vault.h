/* What the object store holds. Any number of nodes may share one.
 *
 *     chunks/<2 digits>/<digest>   a zstd frame of pages, named by their SHA-256
 *     snapshots/<id>               a manifest; written last, so the snapshot is durable from then
 *     uploads/<id>.<digest>        the manifest of an upload that has not ended
 *     notes/condemned.<uuid>       the chunks that a collector may be deleting; if empty, any
 *     notes/damaged.<digest>       a chunk that a fetch found wrong, for an upload to replace
 *
 * Uploads and collectors need no lock, because each announces itself and then looks for the other.
 * An upload writes uploads/..., waits while a note condemns one of its chunks, and only then looks
 * which chunks are there. A collector writes its note, then reads uploads/ and, after that,
 * snapshots/, and spares what they name. Whichever wrote second sees the other.
 *
 * Announcements of a node that died run out by the object store's clock. Their writers give up,
 * by their own, long before that.
 *
 * All calls block. */
#pragma once

#include "durable/manifest.h"
#include "objects/objects.h"
#include "pool.h"

#define VAULT_CHUNKS "chunks/"
#define VAULT_SNAPSHOTS "snapshots/"
#define VAULT_UPLOADS "uploads/"
#define VAULT_NOTES "notes/"
#define VAULT_CONDEMNED VAULT_NOTES "condemned."
#define VAULT_DAMAGED VAULT_NOTES "damaged."

#define UPLOAD_LIFE_S 86400
#define CONDEMNED_LIFE_S 300
#define CONDEMNED_MAX 16384

/* What one transfer works with. */
struct vault {
    struct objects *objects;
    struct task *task;
    const struct pool *pool;
};

/* The caller frees it. */
char *vault_chunk_key(const char *digest);

/* `data` has the chunk's pages. */
int vault_put_chunk(const struct vault *vault, const struct chunk *chunk, const char *data,
                    struct error *err);
/* Fails with ERR_PRECONDITION, reason "snapshot_damaged", if it is missing or wrong. */
int vault_get_chunk(const struct vault *vault, const struct chunk *chunk, char *out,
                    struct error *err);

/* Fails with ERR_NOT_FOUND, reason "snapshot_lost"; with ERR_PRECONDITION, reason
 * "snapshot_damaged"; or with ERR_UNSUPPORTED if a later release wrote it. */
int vault_read_manifest(const struct vault *vault, const char *key, struct manifest *ret,
                        struct error *err);
/* The same, for a snapshot's id. */
int vault_get_manifest(const struct vault *vault, const char *id, struct manifest *ret,
                       struct error *err);

/* Returns 1 if the manifest of this very snapshot is there, and so are all its chunks, with none
 * known to be damaged; or else 0. */
int vault_holds(const struct vault *vault, const Store__Snapshot *snapshot, struct error *err);

/* Sets each chunk's `missing`. Those that the notes call damaged count as missing. */
int vault_find_missing(const struct vault *vault, const struct manifest *manifest,
                       const struct listing *notes, struct error *err);

/* Deletes a snapshot's manifest, and those of its unfinished uploads. */
int vault_forget(const struct vault *vault, const char *id, struct error *err);

/* Seconds on a clock that also runs while the host sleeps. */
int64_t vault_clock_s(void);
