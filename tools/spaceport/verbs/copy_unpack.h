/* Unpacks a tar stream that a hostile sandbox has shaped.
 *
 * The stream's first entry becomes the target, whatever it calls itself, and every other must lie
 * below that one. Nothing else is ever created or changed:
 *  - Names with "..", absolute names and names outside the first entry are refused.
 *  - No symlink is followed, be it from the stream or there already.
 *  - No existing file is opened. A new one takes its name once it is whole, so neither its other
 *    hard links nor an interrupted copy can damage it.
 *  - A hard link can only be to a file of this same stream.
 *  - Devices, FIFOs and sockets are left out; set-id bits, owners and attributes are dropped. */
#pragma once

#include "base/error.h"
#include "verbs/copy_meter.h"

#include <sys/types.h>

struct unpack_source {
    /* Points *data at the next bytes and returns their count, or 0 at a clean end. */
    ssize_t (*read)(void *arg, const void **data, struct error *err);
    void *arg;
};

struct unpack_target {
    int parent_fd;
    const char *name; /* in that directory; "." is the directory itself, which keeps its mode */
    bool must_be_directory;
};

/* After a failure, the files that were whole remain. */
int unpack_tar(struct unpack_source source, const struct unpack_target *target, struct meter *meter,
               struct error *err);
