/* All that is needed to make a snapshot's files again from chunks. It refers to no other manifest.
 *
 * Stored, it is a line with its version, a line with the SHA-256 of the rest, and a zstd frame
 * that holds a store.Manifest. */
#pragma once

#include "durable/layout.h"
#include "vms.h"

#include "base/buf.h"

/* Both before and after compression. */
#define MANIFEST_MAX_BYTES MIB(256)

/* Zeroed is empty. A file that the snapshot lacks has an empty layout. */
struct manifest {
    Store__Snapshot *snapshot;
    struct layout files[VM_FILE_COUNT];
};

int manifest_encode(const struct manifest *manifest, struct buf *out, struct error *err);
/* Checks every index and range. Fails with ERR_UNSUPPORTED for a later version, and otherwise with
 * ERR_INTERNAL. */
int manifest_decode(const struct buf *data, struct manifest *ret, struct error *err);
void manifest_free(struct manifest *manifest);

/* Whether it is of this very snapshot, and not of another that had the same id. */
bool manifest_describes(const struct manifest *manifest, const Store__Snapshot *snapshot);

/* The chunks of all the files, as one sequence. *file is set to the one that the chunk is of. */
size_t manifest_chunk_count(const struct manifest *manifest);
struct chunk *manifest_chunk(const struct manifest *manifest, size_t index, size_t *file);
