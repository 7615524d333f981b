/* What the store and spaceport-unpack say to each other.
 *
 * The store starts that program once, while it still can start any. For each image it sends a byte
 * with the descriptors below. A new process then reads one order from its socket, and answers with
 * reports, of which the last is STAGE_DONE. The store trusts nothing in them. */
#pragma once

#include "image/oci.h"

#define UNPACK_PROGRAM "spaceport-unpack"
#define UNPACK_SOCKET_FD 3
#define UNPACK_NAME_SIZE 512

enum {
    ORDER_FD_SOCKET,
    ORDER_FD_WORK,  /* holds the input; the unpacker adds to its end */
    ORDER_FD_DISK,  /* empty; becomes the filesystem */
    ORDER_FD_LEASH, /* a pipe: when the store closes it, the unpacker is killed */
    ORDER_FD_COUNT
};

/* Part of the work file. */
struct span {
    uint64_t offset, size_bytes;
};

/* An image's parts, as they came. */
struct parts {
    struct span config, layers[OCI_LAYERS_MAX];
    size_t layer_count;
};

struct order {
    uint64_t max_bytes, max_entries; /* of all layers, decompressed */
    uint64_t room_bytes;             /* that may be written */

    /* Either the work file is an archive, and a name may choose among its images, or it has these
     * parts. */
    bool is_archive;
    char name[UNPACK_NAME_SIZE];
    struct parts parts;
};

enum stage {
    STAGE_WAITING,
    STAGE_RESOLVING,
    STAGE_DOWNLOADING,
    STAGE_READING,
    STAGE_UNPACKING,
    STAGE_WRITING,
    STAGE_DONE
};

struct progress {
    uint32_t stage;
    uint32_t layer, layer_count; /* counted from 1 */
    uint64_t done_bytes, total_bytes;
};

struct report {
    struct progress progress;
    /* With STAGE_DONE. The code is 0 after a success. */
    struct error error;
    struct span config;
    uint64_t file_count;
};
