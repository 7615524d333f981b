/* One import: from a source, by way of two files that have no name, to a snapshot. Calls block. */
#pragma once

#include "objects/objects.h"
#include "pool.h"

#include "image/order.h"

struct import {
    const struct pool *pool;
    struct objects *objects;
    const Images__Source *source;
    const char *snapshot_id;

    /* Any thread may read these. */
    struct task task;
    _Atomic uint32_t stage, layer, layer_count;

    int disk_fd;          /* -1 at first */
    uint64_t input_bytes; /* once that is known */
    Images__Image *image; /* what each call below gives */
};

/* Of a source in a registry. */
int import_resolve(struct import *import, struct error *err);

/* Reads what an earlier import left in the snapshot. Fails with ERR_NOT_FOUND if there is none. */
int import_recall(struct import *import, struct error *err);
/* Makes the disk. It may be called again after a failure. */
int import_unpack(struct import *import, struct error *err);
/* Makes the snapshot from that disk, unless there is one by now. Needs a claim on its id. */
int import_seal(struct import *import, struct error *err);

void import_free(struct import *import);
