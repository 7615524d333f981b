/* Packs a local file or tree as a tar stream, with its modes, times, symlinks and hard links. */
#pragma once

#include "base/error.h"
#include "verbs/copy_meter.h"

struct pack_sink {
    int (*write)(void *arg, const void *data, size_t length, struct error *err);
    void *arg;
};

struct pack_source {
    const char *path;
    bool follow;      /* if `path` itself is a symlink */
    const char *name; /* of its entry; with ".", only what is in it is packed */
};

/* After a failure the stream is unfinished, and must be cut off rather than ended. */
int pack_tar(const struct pack_source *source, struct pack_sink sink, struct meter *meter,
             struct error *err);
