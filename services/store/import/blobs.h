/* Blobs in the object store, as blobs/<id>.<index>. Calls block. */
#pragma once

#include "objects/objects.h"

int blobs_write(struct objects *objects, struct task *task, const char *id, uint32_t index,
                const struct buf *part, struct error *err);
/* Fills *out, which must be empty. Fails with ERR_NOT_FOUND, reason "blob_lost". */
int blobs_read(struct objects *objects, struct task *task, const char *id, uint32_t index,
               struct buf *out, struct error *err);
int blobs_delete(struct objects *objects, struct task *task, const char *id, struct error *err);
