/* Collecting the chunks that no manifest names. vault.h says why that is safe. Calls block. */
#pragma once

#include "durable/vault.h"

/* Adds the number of chunks that it deletes to *deleted. If a manifest cannot be read, it fails
 * and names it, since any chunk may be that one's. */
int collect_run(const struct vault *vault, uint64_t *deleted, struct error *err);

/* The upload's side: waits until no collector may delete a chunk of the manifest, which must have
 * been announced. Leaves in *notes those that it saw last. */
int collect_wait(const struct vault *vault, const struct manifest *manifest, struct listing *notes,
                 struct error *err);
